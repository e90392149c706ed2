"""Made-up sales of some shops, converted for a forecast with a horizon."""

import numpy as np

from support.serving import Servable, write_csv
from support.training import Trainable

START, DAYS = np.datetime64("2024-01-01"), 120
WEEK = np.array([1, 1.1, 1.2, 1.1, 1.5, 2, 0.6])
JOB = {"series": "shop", "target": "sales", "known": "offer", "horizon": 4, "window": 14}
JOB["split"] = {"validation": 10, "test": 10}


class Panel(Servable, Trainable):
    def __init__(self, folder, rows, **options):
        folder.mkdir(exist_ok=True)
        self.file = saved(folder / "rows.csv", rows)
        super().__init__(folder, self.file, "timeseries", **JOB | options)

    def built(self, model, weights=None):
        return Trainable.model(self, self.plan(model), weights)


def saved(file, rows):
    return write_csv(file, {name: [row[name] for row in rows] for name in rows[0]})


def sales(shops=3, days=DAYS):
    """Shops a hundred times apart in size. The second opens late, and the third lacks a row and a value."""
    rows = []
    for shop in range(shops):
        random = np.random.default_rng(shop)
        for day in range(days):
            offer, noise = random.binomial(1, 0.2), random.lognormal(0, 0.03)
            sold = round(10 * 100 ** (shop % 3) * WEEK[day % 7] * (1 + offer) * noise, 2)
            row = {"date": START + day, "shop": f"{shop:02}", "town": "ab"[shop % 2], "rain": round(random.random(), 2)}
            if not (shop == 1 and day < 60) and (shop, day) != (2, 30):
                rows.append(row | {"offer": offer, "sales": np.nan if (shop, day) == (2, 113) else sold})
    return rows
