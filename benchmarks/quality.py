"""What the recipes' defaults reach on public data. docs/benchmarks.md has the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.distance import frechet_distance, generator_distance
from benchmarks.figures import report
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.dataset import convert
from tpuline.job import layout
from tpuline.job.reading import read_job

DATA = Path(__file__).parents[2] / "shared" / "data"
DIGITS = {"kind": "images", "source": str(DATA / "images" / "mnist")}


def tpuline(folder: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "tpuline", *arguments, "--json"]
    variables = os.environ | {"TPULINE_HOME": str(folder / "home")}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)


def run(folder: Path, data: dict[str, Any], recipe: str, **train: int) -> dict[str, Any]:
    job = {"name": recipe, "data": data, "model": {"recipe": recipe}, "train": train}
    (folder / "job.yaml").write_text(json.dumps(job))
    return tpuline(folder, "run", "job.yaml")


def temperature(folder: Path) -> None:
    tpuline(folder, "init", "temperature", ".")
    for seed in range(3):
        done = tpuline(folder, "run", "job.yaml", "--set", f"train.seed={seed}")
        report(f"Seattle, seed {seed}", done["metrics"]["rmse"], "RMSE", at_most=done["baseline"]["rmse"])


def shakespeare(folder: Path) -> None:
    text = {"kind": "text", "source": str(DATA / "text" / "tinyshakespeare.txt"), "window": 64}
    done = run(folder, text | {"split": {"validation": 0, "test": 0.1}}, "char_lstm", steps=2000, batch_size=12)
    report("Shakespeare", done["metrics"]["loss"], "nats a character", at_most=1.6)


def digits(folder: Path) -> None:
    report("digits", 100 * run(folder, DIGITS, "cnn")["metrics"]["accuracy"], "%", at_least=97.5)


def penguins(folder: Path) -> None:
    table = {"kind": "table", "source": str(DATA / "tables" / "penguins.csv"), "target": "species"}
    report("penguins", 100 * run(folder, table, "mlp")["metrics"]["accuracy"], "%", at_least=95)


def gan(folder: Path) -> None:
    from tpuline.models.build import build_model
    from tpuline.models.weights import load_weights
    from tpuline.trainer.input.reader import Reader

    done = run(folder, DIGITS, "dcgan")
    job, bucket = read_job(folder / "job.yaml"), FolderBucket(folder / "home")
    reader = Reader(bucket, convert(job.data, bucket), folder / "cache")
    real = np.concatenate(list(reader.inputs("test", 64)))
    model = build_model(job, reader.spec, None)
    untrained = generator_distance(model.generator, real)
    load_weights(model, bucket.root / layout.weights(done["run"]))
    trained = generator_distance(model.generator, real)
    report("distance of training digits", frechet_distance(reader.sample(len(real)), real))
    report("distance of an untrained GAN", untrained)
    report("distance of the trained GAN", trained)
    report("trained / untrained", trained / untrained, at_most=0.5)


def main(description: str | None, *measures: Callable[[Path], None]) -> None:
    topics = {topic.__name__: topic for topic in measures}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=topics)
    only = parser.parse_args().only
    for name in [only] if only else topics:
        with tempfile.TemporaryDirectory() as folder:
            topics[name](Path(folder))


if __name__ == "__main__":
    main(__doc__, temperature, shakespeare, digits, penguins, gan)
