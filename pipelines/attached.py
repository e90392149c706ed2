"""The pipeline's steps in this process, on the devices at hand. Nothing is rented, and KFP is not needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tpuline.components.convert.step import convert
from tpuline.components.evaluate.step import evaluate
from tpuline.components.export.step import export
from tpuline.components.perform import attempt, close
from tpuline.components.release.step import release
from tpuline.components.run import Run
from tpuline.job.node import Progress
from tpuline.job.receipt import Receipt
from tpuline.job.record import Record

if TYPE_CHECKING:
    import tensorflow as tf

Watch = Callable[[Record, Progress | None], None]


def run_attached(run: Run, strategy: "tf.distribute.Strategy", watch: Watch) -> Record:
    def check(run: Run) -> str:
        return "nothing is rented, so training is its own check"

    def train(run: Run) -> str:
        from tpuline.trainer import training

        record = run.record()
        done = training.train(run.bucket, run.id, run.plan, run.manifest(), strategy, lambda now: watch(record, now))
        kept = done.model_dump(include={"train_seconds", "device", "replicas", "warnings"})
        run.note(receipt=Receipt(attempts=1, steps=done.step, **kept))
        return f"{done.step:,} steps on {done.device}"

    for step in (convert, check, train, export, evaluate):
        watch(record := attempt(step, run), None)
        if record.status != "running":
            break
    attempt(release, run)
    close(run)
    return run.record()
