"""What a sweep saves and finds, and what a warm start saves. docs/benchmarks.md has the method."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.figures import report
from benchmarks.pipeline import TPULINE, measure
from benchmarks.quality import tpuline
from benchmarks.tables import ADULT, COLUMNS
from tpuline.cloud.offline import NO_METADATA
from tpuline.cloud.processes import environment
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.documents.node import Curves
from tpuline.models.lean import import_keras

SPACE = "{train.learning_rate: {log: [0.0001, 0.1]}, model.options.units: [16, 32, 64]}"
POOR_RATE = 0.1
WITHHELD = ("Vietnam", "Cuba", "Priv-house-serv")
"""Two countries and an occupation that only the grown table has."""


def temperature(folder: Path, trials: int) -> tuple[Path, Path]:
    """The first example, and the same with a sweep."""
    tpuline(folder, "init", "temperature", ".")
    plain, swept = folder / "job.yaml", folder / "swept.yaml"
    swept.write_text(f"{plain.read_text()}sweep: {{trials: {trials}, space: {SPACE}}}\n")
    return plain, swept


def run_here(job: Path, overrides: dict[str, Any]) -> tuple[dict[str, Any], list[tuple[int, float]]]:
    """With no pipeline around it. Gives the summary, and the validation losses."""
    import_keras()
    from tpuline.client.notebook import run

    with environment(TPULINE_HOME=str(job.parent / "home")):
        done = run(job, overrides, force=True)
    return done, FolderBucket(job.parent / "home").load(layout.curves(done["run"]), Curves).validation


def speed(folder: Path, options: argparse.Namespace) -> None:
    def timed(*arguments: str) -> tuple[float, dict[str, Any]]:
        started, done = time.perf_counter(), tpuline(folder, "run", *arguments)
        return time.perf_counter() - started, done

    plain, swept = temperature(folder, options.trials)
    seconds, done = timed(str(swept))
    settings = [[f"--set={key}={value}" for key, value in trial["settings"].items()] for trial in done["trials"]]
    loop = options.trials * statistics.mean(timed(str(plain), *each)[0] for each in settings[-options.runs :])
    report(f"a sweep of {options.trials} trials", seconds, "s")
    report("nodes that it rented", len(done["nodes"]), at_most=1)
    report(f"{options.trials} runs, from the mean of {options.runs}", loop, "s")
    report("sweep / runs", seconds / loop, at_most=0.25)


def memory(folder: Path, options: argparse.Namespace) -> None:
    peaks = []
    for trials in 10, 100:
        (own := folder / str(trials)).mkdir()
        peaks.append(measure([*TPULINE, "run", str(temperature(own, trials)[1]), "--set=train.epochs=3"], own)[1])
        report(f"{trials} trials, peak memory of the largest process", peaks[-1], "GB")
    report("100 trials / 10", peaks[1] / peaks[0])


def quality(folder: Path, options: argparse.Namespace) -> None:
    plain, swept = temperature(folder, options.trials)
    for seed in range(options.seeds):
        default, losses = run_here(plain, {"train.seed": seed})
        done, _ = run_here(swept, {"train.seed": seed, "train.learning_rate": POOR_RATE})
        trials = done["trials"]
        report(f"seed {seed}: validation loss at the poor rate", trials[0]["loss"])
        report("  the winner's", trials[done["winner"] - 1]["loss"], at_most=min(loss for _, loss in losses))
        report(
            "  the winner's test RMSE", done["metrics"]["rmse"], f"(the default's: {default['metrics']['rmse']:.4g})"
        )
        report("  steps saved", 100 * (1 - done["steps"] / sum(trial["length"] for trial in trials)), "%", at_least=30)


def warm(folder: Path, options: argparse.Namespace) -> None:
    header, rows = ",".join(COLUMNS) + "\n", Path(ADULT["train"]).read_text().splitlines(keepends=True)
    earlier = [row for row in rows if not any(value in row for value in WITHHELD)][: len(rows) * 10 // 11]
    for recipe in options.recipes:
        job, data = folder / "job.yaml", "{kind: table, source: adult.csv, target: income}"
        job.write_text(f"name: {recipe}\ndata: {data}\nmodel: {{recipe: {recipe}}}\n")
        goals, bests = [], []
        for seed in range(options.seeds):
            common = {"train.seed": seed, "train.validate_every": 50}
            (folder / "adult.csv").write_text("".join([header, *earlier]))
            parent, _ = run_here(job, common)
            (folder / "adult.csv").write_text("".join([header, *rows]))
            cold, losses = run_here(job, common)
            cold_step, goal = min(losses, key=lambda point: point[1])
            start = {"train.start_from": parent["model"]["version"], "train.steps": cold["steps"] // 3}
            _, losses = run_here(job, common | start)
            reached = next((step for step, loss in losses if loss <= goal), float("inf"))
            goals.append(goal)
            bests.append(min(loss for _, loss in losses))
            report(f"{recipe}, seed {seed}: the warm start's best loss", bests[-1], at_most=goal)
            report("  its steps to the cold loss / the cold run's steps", reached / cold["steps"], at_most=1 / 3)
            report("  the same / the cold run's steps to its best", reached / cold_step)
        report(f"{recipe}, the mean of the warm starts' best", statistics.mean(bests), at_most=statistics.mean(goals))


def main() -> None:
    topics = {topic.__name__: topic for topic in (speed, memory, quality, warm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=topics)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--runs", type=int, default=2, help="how many of the trials to time as runs of their own")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--recipes", nargs="+", default=["mlp", "tabular"], help="for the warm starts")
    options = parser.parse_args()
    for name in [options.only] if options.only else topics:
        with tempfile.TemporaryDirectory() as folder, environment(**NO_METADATA):
            topics[name](Path(folder), options)


if __name__ == "__main__":
    main()
