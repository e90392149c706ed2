"""The forecaster's errors on public data, its speed against NeuralForecast, and its scale. See docs/benchmarks.md."""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from pyarrow.csv import CSVWriter, read_csv, write_csv
from vega_datasets import local_data

from benchmarks.figures import report
from benchmarks.processes import apart
from benchmarks.training import prepared, trained
from tpuline.data.series.windows import FUTURE, SEASON, USUAL_ERROR
from tpuline.job import layout

DATA = Path(__file__).parents[2] / "shared" / "data" / "timeseries"
LONG = {"kind": "timeseries", "source": "rows.csv", "series": "series", "time": "time", "target": "value"}
FORECASTER = {"recipe": "forecaster"}
WINDOW, HORIZON, TRAIN, HELD_OUT = 336, 96, 8640, 2880
ETT = LONG | {"window": WINDOW, "horizon": HORIZON, "split": {"validation": HELD_OUT, "test": HELD_OUT}}
TOURISM = LONG | {"horizon": 24, "split": {"validation": 24, "test": 24}}
PEER = ["torch==2.13.0", "neuralforecast==3.3.0"]


def write_ett(folder: Path) -> np.ndarray:
    """Each column is a series, standardised by its training rows."""
    table = read_csv(DATA / "ETTh1.csv")[: TRAIN + 2 * HELD_OUT]
    values = np.array([column.to_numpy() for column in table.columns[1:]])
    values = (values - values[:, :TRAIN].mean(axis=1, keepdims=True)) / values[:, :TRAIN].std(axis=1, keepdims=True)
    names, times = np.repeat(table.column_names[1:], len(table)), np.tile(table["date"].to_numpy(), len(values))
    write_csv(pa.table({"series": names, "time": times, "value": values.ravel()}), folder / "rows.csv")
    return values


def write_tourism(folder: Path) -> None:
    def columns(part: str) -> Any:
        return zip(*csv.reader((DATA / "tourism" / f"monthly_{part}.csv").read_text().splitlines()), strict=True)

    lines = ["series,time,value\n"]
    for (name, length, year, month, *past), (_, more, _, _, *future) in zip(columns("in"), columns("oos"), strict=True):
        first, values = np.datetime64(f"{year:0>4}-01") + int(month) - 1, past[: int(length)] + future[: int(more)]
        lines += [f"{name},{first + step}-01,{value}\n" for step, value in enumerate(values)]
    (folder / "rows.csv").write_text("".join(lines))


def forecasts(run: tuple) -> dict[str, np.ndarray]:
    """Trains, exports the weights that a run would score, and gives their answers for the test beside the truth."""
    from tpuline.models.build import build_model
    from tpuline.models.weights import load_weights
    from tpuline.serving.saved_model import write_export
    from tpuline.serving.served import Served
    from tpuline.trainer.input.reader import Reader

    trained(run)
    bucket, plan, manifest = run
    with tempfile.TemporaryDirectory() as scratch, closing(Reader(bucket, manifest, Path(scratch))) as reader:
        model = build_model(plan.job, reader.spec, None)
        load_weights(model, bucket.root / layout.weights("tensorflow"))
        write_export(model, manifest, Path(scratch, "export"))
        served, parts = Served(Path(scratch, "export")), []
        for windows, _ in reader.raw("test", 1024):
            parts.append(served(windows) | {name: windows[name][..., 0] for name in (FUTURE, SEASON, USUAL_ERROR)})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def mape(errors: np.ndarray, truth: np.ndarray) -> float:
    """In percent, over the steps whose truth is above zero."""
    return 100 * (errors[truth > 0] / truth[truth > 0]).mean()


def report_coverage(name: str, found: dict[str, np.ndarray], **target: float) -> None:
    inside = (found["quantiles"][..., 0] <= found[FUTURE]) & (found[FUTURE] <= found["quantiles"][..., -1])
    report(f"{name}, truth in the 10% to 90% band", 100 * inside.mean(), "%", **target)


def ett(folder: Path, options: argparse.Namespace) -> None:
    values = write_ett(folder)
    found = forecasts(prepared(folder, ETT, FORECASTER, seed=options.seed))
    report("ETTh1, MSE of the forecaster", np.square(found["prediction"] - found[FUTURE]).mean(), at_most=0.385)
    report_coverage("ETTh1", found)

    def windows(first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        rows = sliding_window_view(values[:, first:end], WINDOW + HORIZON, axis=1).reshape(-1, WINDOW + HORIZON)
        return np.pad(rows[:, :WINDOW], [(0, 0), (0, 1)], constant_values=1), rows[:, WINDOW:]

    x, y = windows(0, TRAIN)
    weights, start = np.linalg.solve(x.T @ x, x.T @ y), TRAIN + HELD_OUT
    x, y = windows(start - WINDOW, start + HELD_OUT)
    assert np.allclose(np.sort(y[:, 0]), np.sort(found[FUTURE][:, 0]), atol=1e-5), "They were given other windows."
    report("ETTh1, MSE of one least-squares map", np.square(x @ weights - y).mean())


def tourism(folder: Path, options: argparse.Namespace) -> None:
    write_tourism(folder)
    found = forecasts(prepared(folder, TOURISM, FORECASTER, seed=options.seed))
    truth = found[FUTURE]
    for name, forecast in ("forecaster", found["prediction"]), ("last season", np.tile(found[SEASON][:, -12:], 2)):
        errors, target = abs(forecast - truth), {"at_most": 21.06} if name == "forecaster" else {}
        report(f"Tourism, MAPE of the {name}", mape(errors, truth), **target)
        report(f"Tourism, MASE of the {name}", (errors / found[USUAL_ERROR][:, None]).mean())
    report_coverage("Tourism", found, at_least=75, at_most=85)


def refit(folder: Path, options: argparse.Namespace) -> None:
    """On validation: the test rows are dropped, and the splits move back. For Tourism, up to three times."""
    rows = {}
    for write in write_tourism, write_ett:
        write(folder)
        rows[write] = pd.read_csv(folder / "rows.csv")
    melbourne = pd.read_csv(DATA / "daily-min-temperatures.csv", names=["time", "value"], header=0).assign(series="a")
    jobs = local_data.us_employment().drop(columns="nonfarm_change").rename(columns={"month": "time"})
    cases = {f"Tourism, {2 * back} years back": (rows[write_tourism], TOURISM, back) for back in (1, 2, 3)}
    cases["ETTh1"] = rows[write_ett], ETT, 1
    cases["Melbourne"] = melbourne, LONG | {"horizon": 14, "split": {"validation": 365, "test": 365}}, 1
    yearly = LONG | {"horizon": 6, "split": {"validation": 12, "test": 12}}
    cases["US employment"] = jobs.melt("time", var_name="series"), yearly, 1
    for name, (table, data, back) in cases.items():
        later = table.groupby("series").cumcount(ascending=False)
        table[later >= back * data["split"]["test"]].to_csv(folder / "rows.csv", index=False)
        for refits in False, True:
            found = forecasts(prepared(folder, data, FORECASTER, seed=options.seed, refit=refits))
            errors, truth = abs(found["prediction"] - found[FUTURE]), found[FUTURE]
            share = f"(MAPE {mape(errors, truth):.2f})" * bool(truth.min() >= 0)
            mase = np.nanmean(errors / found[USUAL_ERROR][:, None])
            report(f"{name}, MASE {'with' if refits else 'without'} the refit", mase, share)


def speed(folder: Path, options: argparse.Namespace) -> None:
    from tpuline.models.build import build_model
    from tpuline.models.tasks import task_of

    if not (python := options.peer):
        python = folder / "peer" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", folder / "peer"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *PEER], check=True)
    write_ett(folder)
    steps = int(2000 * options.scale)
    _, plan, manifest = run = prepared(folder, ETT | {"split": {"validation": 0}}, FORECASTER, steps=steps, refit=False)
    weights, batch = build_model(plan.job, task_of(manifest).spec, None).count_params(), plan.job.batch_size
    report(f"Forecaster, {weights:,} weights", ours := batch * trained(run), "windows/s")
    script, sizes = Path(__file__).with_name("forecasts_peer.py"), (WINDOW, HORIZON, weights, batch, steps // 10)
    command = [python, "-P", script, folder / "rows.csv", *map(str, sizes)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder).stdout
    for name, (size, rate) in json.loads(printed.splitlines()[-1]).items():
        report(f"NeuralForecast's {name}, {size:,} weights", rate, "windows/s")
        report(f"Forecaster / {name}", ours / rate, at_least=2 if name == "TiDE" else None)


def write_many(folder: Path, count: int) -> None:
    """Made-up series of 1,000 days, a day at a time, as a log has them."""
    random = np.random.default_rng(0)
    names, levels = pa.array([f"s{number}" for number in range(count)]), 10 ** random.uniform(0, 4, count)
    schema = pa.schema({"series": pa.string(), "time": pa.date32(), "value": pa.int64()})
    with CSVWriter(folder / "rows.csv", schema) as writer:
        for day in range(1000):
            values = random.poisson(levels * (1 + day % 7 / 7))
            writer.write(pa.table([names, np.full(count, np.datetime64("2021-01-01") + day), values], schema=schema))


def convert_and_train(folder: Path) -> tuple[float, float]:
    """Seconds, and this process's peak memory in GB. One pass over every window, and then the validation."""
    started, model = time.perf_counter(), FORECASTER | {"options": {"units": 32, "blocks": 1}}
    trained(prepared(folder, LONG | {"horizon": 7}, model, epochs=1, batch_size=1024, refit=False))
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def scale(folder: Path, options: argparse.Namespace) -> None:
    seconds = []
    for count in int(3000 * options.scale), int(30_000 * options.scale):
        write_many(folder, count)
        with apart("tensorflow") as process:
            taken, memory = process(convert_and_train, folder)
        seconds.append(taken)
        report(f"{count:,} series of 1,000 rows, convert and train", taken, "s")
        report(f"{count:,} series of 1,000 rows, peak memory", memory, "GB", at_most=4)
    report("Ten times the series, times the time", seconds[1] / seconds[0], at_most=11)


def main() -> None:
    parts = {part.__name__: part for part in (refit, ett, tourism, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--scale", type=float, default=1, help="a share of the full size, for speed and scale")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer", metavar="PYTHON", help="one that has NeuralForecast; by default, it is installed")
    options = parser.parse_args()
    print("Arithmetic on the CPU")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, apart("tensorflow") as process:
            process(parts[name], Path(folder), options)


if __name__ == "__main__":
    main()
