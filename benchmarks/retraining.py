"""The data checks on real weekly deliveries, and how `evaluate` grows. docs/data-checks.md has the method."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import report
from benchmarks.processes import measured
from benchmarks.quality import DATA, run
from benchmarks.tables import ADULT, COLUMNS
from tpuline.cloud.processes import environment
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.data.checks.comparison import Comparison
from tpuline.data.checks.sample import sample_of
from tpuline.job.data import Data
from tpuline.job.schema import Gate

TRIED_WEEKS, CAUGHT = 10, 9
SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
FACTORS = (1.2, 1.5, 2, 3, 5, 10, 100)

Break = Callable[[pd.DataFrame, pd.Index, float], pd.DataFrame]
"""Of the whole export, its new rows, and the size of the break."""


class Deliveries:
    """Full exports, each a week longer."""

    def __init__(self, folder: Path, name: str, rows: pd.DataFrame, week: int, first: int, **data: object) -> None:
        self.folder, self.name, self.rows, self.data = folder, name, rows, data
        self.ends = range(first * week, len(rows) + 1, week)

    def findings(self, old: pd.DataFrame, new: pd.DataFrame) -> dict[str, str]:
        bucket, manifests = FolderBucket(self.folder / "bucket"), []
        for rows in old, new:
            rows.to_csv(file := self.folder / "export.csv", index=False)
            manifests.append(dataset.convert(Data(source=str(file), **self.data), bucket))
        comparison = Comparison(*manifests, Gate().max_drift)
        comparison.judge(tuple(sample_of(bucket, each) for each in manifests))
        return comparison.findings

    def false_alarms(self, weeks: int | None) -> None:
        pairs = list(pairwise(self.ends))[:weeks]
        stops = {end: found for start, end in pairs if (found := self.findings(self.rows[:start], self.rows[:end]))}
        report(f"{self.name}, runs stopped in {len(pairs)} healthy weeks", len(stops), at_most=0 if weeks else None)
        for end, found in stops.items():
            print(f"  at row {end:,}: {'; '.join(found.values())}")

    def smallest(self, what: str, sizes: Iterable[float], broken: Break) -> None:
        pairs = list(pairwise(self.ends))
        pairs = [pairs[index] for index in np.linspace(0, len(pairs) - 1, TRIED_WEEKS).astype(int)]

        def caught(size: float) -> int:
            exports = (
                (start, broken(self.rows[:end].copy(), self.rows.index[start:end], size)) for start, end in pairs
            )
            return sum(bool(self.findings(self.rows[:start], export)) for start, export in exports)

        print(
            f"{self.name}, {what}: {next((size for size in sizes if caught(size) >= CAUGHT), 'not caught')}", flush=True
        )


def filled(column: str, value: object) -> Break:
    def broken(rows: pd.DataFrame, new: pd.Index, share: float) -> pd.DataFrame:
        return rows.assign(**{column: rows[column].mask(rows.index.isin(new[-round(share * len(new)) :]), value)})

    return broken


def scaled(column: str, power: int) -> Break:
    def broken(rows: pd.DataFrame, new: pd.Index, factor: float) -> pd.DataFrame:
        return rows.assign(**{column: rows[column] * np.where(rows.index.isin(new), float(factor) ** power, 1)})

    return broken


def adult() -> pd.DataFrame:
    return pd.read_csv(ADULT["train"], names=COLUMNS, skipinitialspace=True)


def checks(folder: Path) -> None:
    ett = pd.read_csv(DATA / "timeseries" / "ETTh1.csv")
    melbourne = pd.read_csv(DATA / "timeseries" / "daily-min-temperatures.csv")
    table = Deliveries(folder, "Adult", adult(), 1000, 4, kind="table", target="income")
    series = {
        "OT": Deliveries(folder, "ETTh1", ett, 168, 52, kind="timeseries", target="OT"),
        "Temp": Deliveries(folder, "Melbourne", melbourne, 7, 52, kind="timeseries", target="Temp"),
    }
    for each in table, *series.values():
        each.false_alarms(20)
        each.false_alarms(None)
    Deliveries(folder, "ETTh1 from week 4", ett[: 52 * 168], 168, 4, kind="timeseries", target="OT").false_alarms(None)
    Deliveries(folder, "Melbourne from week 4", melbourne[:364], 7, 4, kind="timeseries").false_alarms(None)
    for column, each in {"age": table, **series}.items():
        each.smallest(f"share of the new rows with '{column}' empty", SHARES, filled(column, np.nan))
        each.smallest(f"share of the new rows with '{column}' 0", SHARES, filled(column, 0))
        each.smallest(f"'{column}' times", FACTORS, scaled(column, 1))
        each.smallest(f"'{column}' divided by", FACTORS, scaled(column, -1))
        each.smallest("share of the rows lost", SHARES, lambda rows, new, share: rows[: new[0]][int(share * new[0]) :])
    table.smallest("'capital_gain' times", FACTORS, scaled("capital_gain", 1))
    table.smallest("share of the new labels set to the commonest", SHARES, filled("income", "<=50K"))


def evaluate(folder: Path) -> None:
    rows = adult()
    rows.to_csv(folder / "rows.csv", index=False)
    run(folder, {"kind": "table", "source": "rows.csv", "target": "income"}, "mlp", epochs=1, batch_size=128)
    figures = []
    for count in 200_000, 2_000_000:
        many = rows.sample(count, replace=True, random_state=0)
        many.assign(fnlwgt=many.fnlwgt + np.arange(count) % 1000).to_csv(folder / "many.csv", index=False)
        started = time.perf_counter()
        with environment(TPULINE_HOME=str(folder / "home")):
            _, peak = measured(sys.executable, "-m", "tpuline", "evaluate", "mlp", folder / "many.csv", "--by", "sex")
        figures.append((time.perf_counter() - started, peak))
        print(f"evaluate, {count:,} rows: {figures[-1][0]:.1f} s, {peak:.2f} GB", flush=True)
    report("evaluate, ten times the rows", figures[1][0] / figures[0][0], "times as long", at_most=11)
    report("evaluate, ten times the rows", figures[1][1] / figures[0][1], "times the memory", at_most=1.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("checks", "evaluate"))
    options = parser.parse_args()
    for topic in checks, evaluate:
        if options.only in (None, topic.__name__):
            with tempfile.TemporaryDirectory() as folder:
                topic(Path(folder))


if __name__ == "__main__":
    main()
