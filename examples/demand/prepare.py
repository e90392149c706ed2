"""Makes up the daily sales of shops that differ in size, open on different days, and now and then report nothing."""

from pathlib import Path

import numpy as np

SHOPS, DAYS, PLANNED = 40, 760, 28
WEEKS = {"centre": [1.1, 1.1, 1.1, 1.1, 1.2, 0.8, 0.6], "suburb": [0.8, 0.8, 0.8, 0.9, 1.1, 1.5, 1.1]}


def prepare(folder: Path) -> None:
    random, days = np.random.default_rng(0), np.arange(DAYS + PLANNED)
    dates = np.datetime64("2023-01-02") + days
    lines = ["date,shop,location,promotion,price,sales\n"]
    for shop in range(SHOPS):
        location = [*WEEKS][shop % len(WEEKS)]
        promotion = random.binomial(1, 0.12, len(days))[days // 3]
        discount = random.choice([1, 1, 0.9, 0.8], len(days))[days // 7]
        price = discount * random.uniform(2, 20)
        trend = np.exp(random.normal(0, 0.005, len(days)).cumsum() + 0.15 * np.sin(days * 2 * np.pi / 365.25))
        usual = 10 ** random.uniform(1, 3.5) * trend * np.take(WEEKS[location], days % 7)
        sales = random.poisson(usual * (1 + 0.6 * promotion) * discount**-1.5 * random.lognormal(0, 0.08, len(days)))
        for day in days[random.choice([0, 0, random.integers(500)]) :]:
            if day >= DAYS - 1 or random.random() > 0.01:
                sold = sales[day] if day < DAYS else ""
                lines.append(f"{dates[day]},shop-{shop + 1:02},{location},{promotion[day]},{price[day]:.2f},{sold}\n")
    (folder / "sales.csv").write_text("".join(lines))
