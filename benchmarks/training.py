"""Training speed against Keras's own loop, and what checkpoints cost. docs/benchmarks.md has the method."""

import argparse
import runpy
import tempfile
import time
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.figures import report
from benchmarks.processes import apart
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.dataset import convert
from tpuline.data.pretrained.source import take_snapshot
from tpuline.job import layout
from tpuline.job.documents.plan import Plan
from tpuline.job.schema import Job
from tpuline.job.training import Train
from tpuline.trainer.engine import Devices, open_engine

EXAMPLES = Path(__file__).parents[1] / "examples"
SERIES = {"kind": "timeseries", "source": "seattle-weather.csv", "target": "temp_max", "window": 8}
TEXT = {"kind": "text", "source": "text.txt", "split": {"validation": 0.005}}
MODELS = {
    # The recipe, its data, the batch, tpuline's steps, and the tuned peers' steps_per_execution.
    "small RNN": ("simple_rnn", SERIES, 16, 20_000, 100),
    "LSTM": ("char_lstm", TEXT, 12, 100, 10),
    "transformer": ("transformer", TEXT, 12, 100, 10),
    "CNN": ("cnn", {"kind": "images", "source": "digits"}, 64, 250, 10),
}
SHORT_EPOCH = 15
STRETCH = 30


def prepared(folder: Path, data: dict[str, Any], model: dict[str, Any], **settings: Any) -> tuple:
    """A bucket, a plan and its dataset."""
    job = Job.model_validate({"name": "benchmark", "data": data, "model": model, "train": settings})
    bucket = FolderBucket(Path(tempfile.mkdtemp(dir=folder)))
    manifest = convert(job.data.anchored(folder), bucket, pretrained=take_snapshot(job, bucket))
    return bucket, Plan(job=job, tpuline=""), manifest


def trained(run: tuple, report_to: Any = lambda _: None, **train: Any) -> float:
    """Steps a second. The first step's time counts as compilation."""
    from tpuline.trainer import training

    bucket, plan, manifest = run
    job = plan.job.model_copy(update={"train": plan.job.train.model_copy(update=train)})
    plan, engine = plan.model_copy(update={"job": job}), open_engine(job, Devices(virtual=1))
    done = training.train(bucket, job.engine, plan, manifest, engine, report_to)
    return (done.step - 1) / done.train_seconds


def on_jax(run: tuple) -> float:
    return trained(run, engine="jax")


def save_for_peers(folder: Path, run: tuple, steps: int) -> None:
    """The model, which loads with Keras's own layers, and an epoch of batches."""
    from tpuline.models.build import build_model
    from tpuline.models.tasks import task_of
    from tpuline.trainer.batches import prepared as as_seen
    from tpuline.trainer.input.reader import Reader

    bucket, plan, manifest = run
    build_model(plan.job, task_of(manifest).spec, None).save(folder / "model.keras")
    with closing(Reader(bucket, manifest, Path(tempfile.mkdtemp(dir=folder)))) as reader:
        x, y = (np.asarray(each) for each in as_seen(reader.training(plan.job.batch_size, 0).take(steps)))
        np.savez(folder / "batches.npz", x=x, y=y, held_out=reader.examples("validation"))


def fit(folder: Path, seconds: float, jit_compile: bool, together: int, validates: bool = False) -> float:
    """Steps a second, over the epochs after the first."""
    import keras

    model, ends = keras.models.load_model(folder / "model.keras"), []
    model.jit_compile, model.steps_per_execution = jit_compile, together

    class Clock(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any) -> None:
            ends.append(time.perf_counter())
            self.model.stop_training = ends[-1] - ends[0] > seconds

    with np.load(folder / "batches.npz") as saved:
        (steps, batch, *_), held_out = saved["x"].shape, int(saved["held_out"])
        x, y = (saved[name].reshape(-1, *saved[name].shape[2:]) for name in "xy")
    validation = (x[:held_out], y[:held_out]) if validates else None
    model.fit(x, y, batch, 10**6, 0, [Clock()], validation_data=validation, shuffle=False)
    return steps * (len(ends) - 1) / (ends[-1] - ends[0])


def speed(folder: Path, name: str, scale: float, tensorflow: Any, jax: Any) -> None:
    recipe, data, batch, steps, together = MODELS[name]
    run = prepared(folder, data, {"recipe": recipe}, batch_size=batch, steps=int(steps * scale))
    tensorflow(save_for_peers, folder, run, steps // 10 // together * together)
    ours = tensorflow(trained, run)
    targets = {"fit": 10, "tuned fit": 2.5} if recipe == "simple_rnn" else {}
    report(f"{name}, tpuline", ours, "steps/s")
    for peer, mode in {"fit": (False, 1), "tuned fit": (True, together)}.items():
        report(f"{name}, {peer}", rate := tensorflow(fit, folder, 3 * scale, *mode), "steps/s")
        report(f"{name}, tpuline / {peer}", ours / rate, at_least=targets.get(peer))
    if recipe != "cnn":
        # In a scan, a larger model's steps can be slower than single ones.
        peer = max(jax(fit, folder, 3 * scale, True, count) for count in (1, together))
        report(f"{name}, tpuline on JAX", ours := jax(on_jax, run), "steps/s")
        report(f"{name}, tuned fit on JAX", peer, "steps/s")
        report(f"{name}, tpuline on JAX / tuned fit on JAX", ours / peer, at_least=1.1)


def short_epochs(folder: Path, scale: float, tensorflow: Any) -> None:
    rows = (folder / SERIES["source"]).read_text().splitlines(keepends=True)
    (folder / "short.csv").write_text("".join(rows[: 1 + (SHORT_EPOCH * 16 + SERIES["window"]) * 10 // 8]))
    run = prepared(folder, SERIES | {"source": "short.csv"}, {"recipe": "simple_rnn"}, epochs=int(1000 * scale))
    tensorflow(save_for_peers, folder, run, SHORT_EPOCH)
    ours, plain = tensorflow(trained, run), tensorflow(fit, folder, 3 * scale, False, 1, True)
    report(f"small RNN, validated every {SHORT_EPOCH} steps, tpuline", ours, "steps/s")
    report("  against fit, which validates too", ours / plain, at_least=20)
    report("  against fit with no validation", ours / tensorflow(fit, folder, 3 * scale, False, 1))


def checkpoints(folder: Path, scale: float) -> None:
    model = {"recipe": "mlp", "options": {"units": int(5000 * scale**0.5)}}
    data = SERIES | {"split": {"validation": 0}}
    # With no validation split, `validate_every` only makes the loop report every third step.
    run = prepared(folder, data, model, steps=7 * STRETCH, checkpoint_steps=2 * STRETCH, validate_every=3)
    reached: dict[int, float] = {}
    trained(run, lambda progress: reached.setdefault(progress.step, time.perf_counter()))
    # A stretch begins just before a checkpoint is due, so that it holds both the copy and the upload.
    seconds = np.diff([reached[step - 3] for step in range(STRETCH, 8 * STRETCH, STRETCH)])
    cost = seconds[1::2].mean() - seconds[::2].mean()
    report("weights", (run[0].root / layout.weights("tensorflow")).stat().st_size / 1e6, "MB")
    report("time lost to a checkpoint", cost, "s")
    report("checkpoint stall at the default interval", 100 * cost / Train().checkpoint_seconds, "%", at_most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of the full size")
    parser.add_argument("--only", choices=(parts := [*MODELS, "short epochs", "checkpoints"]))
    options = parser.parse_args()
    print("Arithmetic on the CPU")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for example in ("temperature", "digits"):
            runpy.run_path(str(EXAMPLES / example / "prepare.py"))["prepare"](folder)
        (folder / "text.txt").write_text("\n".join(topics.values()), "utf-8")
        for name in [options.only] if options.only else parts:
            # In a process that has run other models, a peer can be many times slower.
            with apart("tensorflow") as tensorflow, apart("jax") as jax:
                if name in MODELS:
                    speed(folder, name, options.scale, tensorflow, jax)
                elif name == "short epochs":
                    short_epochs(folder, options.scale, tensorflow)
                else:
                    tensorflow(checkpoints, folder, options.scale)


if __name__ == "__main__":
    main()
