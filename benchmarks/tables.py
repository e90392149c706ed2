"""What the recipe tabular reaches, and what many ids and columns cost. docs/benchmarks.md has the method."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.figures import report
from benchmarks.quality import DATA, run, tpuline
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.documents.record import Record

ADULT = {split: str(DATA / "tables" / f"adult-{split}.csv") for split in ("train", "test")}
COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation", "relationship"),
    *("race", "sex", "capital_gain", "capital_loss", "hours_per_week", "native_country", "income"),
]


def adult(folder: Path) -> None:
    done = run(folder, {"kind": "table", "source": ADULT, "columns": COLUMNS, "target": "income"}, "tabular")
    report("Adult, tabular", done["metrics"]["auc"], "AUC", at_least=0.92)

    train, test = (pd.read_csv(file, names=COLUMNS, skipinitialspace=True, na_values="?") for file in ADULT.values())
    rich = [rows.pop("income").str.startswith(">") for rows in (train, test)]
    types = {name: pd.CategoricalDtype(train[name].dropna().unique()) for name in train.select_dtypes(exclude="number")}
    trees = HistGradientBoostingClassifier(random_state=0).fit(train.astype(types), rich[0])
    report("Adult, boosted trees", roc_auc_score(rich[1], trees.predict_proba(test.astype(types))[:, 1]), "AUC")


def ids(folder: Path, count: int) -> None:
    """Made up: each id is in three rows. The run is short, since it measures size and not quality."""
    users = np.tile(np.arange(count), 3)
    spent = (users % 7 + np.random.default_rng(0).normal(size=len(users))).round(4)
    rows = pd.DataFrame({"user_id": np.char.add("u", users.astype(str)), "spent": spent})
    rows.to_csv(folder / "rows.csv", index=False)
    rows[:1000].to_csv(folder / "new.csv", index=False)
    data = {"kind": "table", "source": "rows.csv", "target": "spent", "split": {"validation": 0.01, "test": 0.01}}
    started = time.perf_counter()
    run(folder, data, "tabular", steps=20, batch_size=8192)
    report(f"{count:,} ids, a whole run of 20 steps", time.perf_counter() - started, "s")
    started = time.perf_counter()
    tpuline(folder, "predict", "tabular", "new.csv")
    report(f"{count:,} ids, predict", time.perf_counter() - started, "s")


def write_wide(folder: Path, count: int) -> None:
    """Made up: 1,000 rows. Of ten columns, eight hold floats, one whole numbers, and one a few categories."""
    random, columns = np.random.default_rng(0), {}
    for number in range(count):
        choices = {8: np.arange(1000), 9: np.array([*"abcdefg"][: 2 + number % 6])}.get(number % 10)
        columns[f"c{number}"] = random.normal(size=1000).round(4) if choices is None else random.choice(choices, 1000)
    rows = pd.DataFrame(columns | {"y": columns["c0"] + random.normal(0, 0.3, 1000)})
    rows.to_csv(folder / "rows.csv", index=False)
    rows[:1].to_csv(folder / "new.csv", index=False)


def wide_seconds(folder: Path, recipe: str, count: int) -> dict[str, float]:
    """Of a first run's steps, and of the whole command `predict`."""
    (folder := folder / f"{recipe}-{count}").mkdir()
    write_wide(folder, count)
    done = run(folder, {"kind": "table", "source": "rows.csv", "target": "y"}, recipe, steps=20)
    steps = FolderBucket(folder / "home").load(layout.record(done["run"]), Record).steps
    started = time.perf_counter()
    tpuline(folder, "predict", done["model"]["path"], "new.csv")
    return {name: step.seconds for name, step in steps.items()} | {"predict": time.perf_counter() - started}


def wide(folder: Path) -> None:
    for recipe in "mlp", "tabular":
        few, many = (wide_seconds(folder, recipe, count) for count in (30, 3000))
        for name in "convert", "check", "train", "export", "evaluate", "predict":
            times, target = f"times ({many[name]:.1f} s, {few[name]:.1f} s)", name in ("check", "export", "predict")
            report(
                f"{recipe}, {name}: 3,000 columns / 30", many[name] / few[name], times, at_most=2 if target else None
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("adult", "ids", "wide"))
    parser.add_argument("--ids", type=int, default=1_000_000)
    options = parser.parse_args()
    for name, topic in {"adult": adult, "ids": lambda folder: ids(folder, options.ids), "wide": wide}.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                topic(Path(folder))


if __name__ == "__main__":
    main()
