"""Training speed against Keras's own loop, and what checkpoints cost. docs/benchmarks.md has the method."""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.figures import report
from tpuline.cloud.folder import FolderBucket
from tpuline.components.convert.dataset import convert
from tpuline.job import layout
from tpuline.job.plan import Plan
from tpuline.job.schema import Job
from tpuline.job.training import Train
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.model import build_model
from tpuline.trainer.spec import describe
from tpuline.trainer.strategy import device_kind, mirrored_strategy
from tpuline.trainer.training import train

EXAMPLES = Path(__file__).parents[1] / "examples"
SERIES = {"kind": "timeseries", "source": "seattle-weather.csv", "target": "temp_max", "window": 8}
MODELS = {
    # The recipe, its data, the batch, tpuline's steps, and the tuned peers' steps_per_execution.
    "small RNN": ("simple_rnn", SERIES, 16, 20_000, 100),
    "LSTM": ("char_lstm", {"kind": "text", "source": "text.txt", "split": {"validation": 0.005}}, 12, 100, 10),
    "CNN": ("cnn", {"kind": "images", "source": "digits"}, 64, 250, 10),
}
PEER = """
import json, sys, time
import keras, numpy as np

folder, seconds, modes = json.loads(sys.argv[1])
x, y = np.load(f"{folder}/x.npy"), np.load(f"{folder}/y.npy")
rates = []
for jit_compile, steps_per_execution, steps in modes:
    model = keras.models.load_model(f"{folder}/model.keras")
    model.jit_compile, model.steps_per_execution = jit_compile, steps_per_execution
    ends = []

    class Clock(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            ends.append(time.perf_counter())
            self.model.stop_training = ends[-1] - ends[0] > seconds

    rows = [each[:steps].reshape(-1, *each.shape[2:]) for each in (x, y)]
    model.fit(*rows, batch_size=x.shape[1], epochs=10**6, shuffle=False, verbose=0, callbacks=[Clock()])
    rates.append(steps * (len(ends) - 1) / (ends[-1] - ends[0]))
print(json.dumps(rates))
"""
STRETCH = 30


def prepared(folder: Path, data: dict[str, Any], model: dict[str, Any], **settings: Any) -> tuple:
    """The first arguments of `train`."""
    job = Job.model_validate({"name": "benchmark", "data": data, "model": model, "train": settings})
    bucket = FolderBucket(Path(tempfile.mkdtemp(dir=folder)))
    return bucket, "run", Plan(job=job, tpuline=""), convert(job.data.anchored(folder), bucket)


def peers(folder: Path, backend: str, seconds: float, *modes: tuple[bool, int, int]) -> list[float]:
    command = [sys.executable, "-c", PEER, json.dumps([str(folder), seconds, modes])]
    variables = os.environ | {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu"}
    return json.loads(subprocess.check_output(command, env=variables))


def speed(folder: Path, name: str, scale: float) -> None:
    recipe, data, batch, steps, together = MODELS[name]
    run = prepared(folder, data, {"recipe": recipe}, batch_size=batch, steps=int(steps * scale))
    bucket, _, plan, manifest = run
    done = train(*run, mirrored_strategy(1), lambda _: None)
    # The first step's time counts as compilation.
    ours = (done.step - 1) / done.train_seconds

    build_model(plan.job, describe(manifest), None, steps).save(folder / "model.keras")
    epoch = steps // 10 // together * together
    x, y = Reader(bucket, manifest, folder / recipe).training(batch, 0).take(epoch)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    plain, tuned = peers(folder, "tensorflow", 4 * scale, (False, 1, epoch), (True, together, epoch))
    (jax,) = peers(folder, "jax", 4 * scale, (True, together, epoch))

    targets = {"fit": 10, "tuned fit": 2.5} if recipe == "simple_rnn" else {}
    report(f"{name}, tpuline", ours, "steps/s")
    for peer, rate in {"fit": plain, "tuned fit": tuned, "tuned fit on JAX": jax}.items():
        report(f"{name}, {peer}", rate, "steps/s")
        report(f"{name}, tpuline / {peer}", ours / rate, at_least=targets.get(peer))


def checkpoints(folder: Path, scale: float) -> None:
    model = {"recipe": "mlp", "options": {"units": int(5000 * scale**0.5)}}
    data = SERIES | {"split": {"validation": 0}}
    # With no validation split, `validate_every` only makes the loop report every third step.
    run = prepared(folder, data, model, steps=7 * STRETCH, checkpoint_steps=2 * STRETCH, validate_every=3)
    reached: dict[int, float] = {}
    train(*run, mirrored_strategy(1), lambda progress: reached.setdefault(progress.step, time.perf_counter()))
    # A stretch begins just before a checkpoint is due, so that it holds both the copy and the upload.
    seconds = np.diff([reached[step - 3] for step in range(STRETCH, 8 * STRETCH, STRETCH)])
    cost = seconds[1::2].mean() - seconds[::2].mean()
    report("weights", (run[0].root / layout.weights("run")).stat().st_size / 1e6, "MB")
    report("time lost to a checkpoint", cost, "s")
    report("checkpoint stall at the default interval", 100 * cost / Train().checkpoint_seconds, "%", at_most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of the full size")
    parser.add_argument("--only", choices=[*MODELS, "checkpoints"])
    options = parser.parse_args()
    print(f"Arithmetic on the {device_kind(mirrored_strategy(1))}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for example in ("temperature", "digits"):
            runpy.run_path(str(EXAMPLES / example / "prepare.py"))["prepare"](folder)
        (folder / "text.txt").write_text("\n".join(topics.values()), "utf-8")
        for name in [options.only] if options.only else [*MODELS, "checkpoints"]:
            if name in MODELS:
                speed(folder, name, options.scale)
            else:
                checkpoints(folder, options.scale)


if __name__ == "__main__":
    main()
