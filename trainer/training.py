"""The outer loop: when to validate, take a checkpoint, report and stop."""

import math
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import numpy as np
import tensorflow as tf

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.job.manifest import Manifest
from tpuline.job.node import Progress
from tpuline.job.plan import Plan
from tpuline.job.training import check_batch
from tpuline.trainer.blocks import Block, Validation, capacity, training_blocks, validation_batches
from tpuline.trainer.checkpoints import Checkpoint, Checkpoints, upload_arrays
from tpuline.trainer.code import open_code
from tpuline.trainer.history import History
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.loop import Loop
from tpuline.trainer.model import assign, averaged, build_model, optimizers
from tpuline.trainer.samples import image_generator, sample_grid
from tpuline.trainer.strategy import device_kind
from tpuline.trainer.usercode import blame

CALL_SECONDS = 0.5
"""The aim for one call of the inner loop, and so the delay of a report or a stop."""


@dataclass
class Control:
    """How the world outside interrupts training."""

    stop: Event = field(default_factory=Event)
    """Once it is set, training takes a checkpoint and ends."""
    halt_at: int | None = None
    halt: Callable[[], None] = lambda: None
    """Called at exactly step `halt_at`, with no upload under way."""


def train(
    bucket: Bucket,
    run: str,
    plan: Plan,
    manifest: Manifest,
    strategy: tf.distribute.Strategy,
    report: Callable[[Progress], None],
    control: Control | None = None,
) -> Progress:
    """Train from the run's newest whole checkpoint, and leave its best weights and its curves in the bucket."""
    check_batch(plan.job.batch_size, strategy.num_replicas_in_sync, "this machine")
    code = open_code(bucket, plan)
    with tempfile.TemporaryDirectory() as cache, blame(code):
        # On a slice, TensorFlow would put the reader's tables in host 0's gRPC worker, away from the reading threads.
        with tf.device("/job:localhost"):
            reader = Reader(bucket, manifest, Path(cache))
        with closing(reader):
            return Training(bucket, run, plan, strategy, report, control or Control(), reader, code).run()


class Training:
    def __init__(
        self,
        bucket: Bucket,
        run: str,
        plan: Plan,
        strategy: tf.distribute.Strategy,
        report: Callable[[Progress], None],
        control: Control,
        reader: Reader,
        code: Path | None,
    ) -> None:
        self.bucket, self.id, self.report, self.control, self.reader = bucket, run, report, control, reader
        self.began = time.monotonic()
        self.settings, self.batch_size = plan.job.train, plan.job.batch_size
        epoch = reader.steps_per_epoch(self.batch_size)
        self.steps = self.settings.steps or epoch * (self.settings.epochs or 1)
        self.validate_every = self.settings.validate_every or epoch
        self.checkpoints = Checkpoints(bucket, run, reader.manifest.digest)
        restored = self.checkpoints.newest()
        self.history, self.best = (restored.history, restored.best) if restored else (History(), [])
        self.progress = Progress(
            phase="compiling",
            steps=self.steps,
            first_step=self.history.step,
            device=device_kind(strategy),
            replicas=strategy.num_replicas_in_sync,
            warnings=self.checkpoints.warnings,
        )
        self._report()

        spec = reader.spec
        with strategy.scope():
            self.model = build_model(plan.job, spec, code, self.steps)
        held_out = validation_batches(reader.examples("validation"), self.batch_size, self.progress.replicas)
        sizes = [capacity(spec, self.batch_size, batches) for batches in (self.steps, held_out)]
        self.loop = Loop(self.model, strategy, spec, self.batch_size, self.settings.seed, *sizes)
        # Tracing builds the optimizers that only a custom train_step knows how to use.
        self.loop.train_function.get_concrete_function()
        self.variables = self.model.weights + [v for each in optimizers(self.model) for v in each.variables]
        if restored:
            assign(self.variables, restored.variables)
        self.validation = None
        if held_out and self.loop.test_function:
            self.validation = Validation(self.loop, reader, self.batch_size)
            self.validation.compile()
        elif self.settings.early_stopping:
            self.progress.warnings.append("train.early_stopping does nothing: this job has no validation loss.")
        self.saved_step, self.saved_at = self.history.step, time.monotonic()
        self.pace = 1

    def run(self) -> Progress:
        size, first = self.loop.capacity, self.history.step
        feed = self.reader.training(self.batch_size, self.settings.seed, first, self.settings.augment)
        blocks = training_blocks(feed, size, self.steps - first)
        try:
            self._halt_if_due()
            while not self._done() and not self.control.stop.is_set():
                if (begin := (self.history.step - first) % size) == 0:
                    block = next(blocks)
                self._advance(block, begin)
                self._validate_if_due()
                if self._checkpoint_due():
                    self._checkpoint()
                self._report()
                self._halt_if_due()
            if self._done():
                self._publish()
            elif self.history.step > self.saved_step:
                self._checkpoint()
        finally:
            blocks.close()
            self.checkpoints.wait()
        self.progress.phase = "finished" if self._done() else "stopped"
        self._report()
        return self.progress

    def _done(self) -> bool:
        return self.history.step >= self.steps or self.history.stale >= (self.settings.early_stopping or math.inf)

    def _advance(self, block: Block, begin: int) -> None:
        """One call of the inner loop, which ends at the next step where anything is due."""
        step = self.history.step
        periods = [self.validate_every, self.settings.checkpoint_steps, self.control.halt_at, self.steps]
        count = min(self.pace, self.loop.capacity - begin, *(period - step % period for period in periods if period))
        started = time.monotonic()
        rows = self.loop.train(block, begin, count, step)
        ended = time.monotonic()
        self.pace = max(1, int(CALL_SECONDS * count / (ended - started)))
        if not (finite := np.isfinite(rows[:, 0])).all():
            raise _diverged("The loss", step + 1 + int(finite.argmin()))
        self.history.add_steps(rows, self.steps)
        self.progress.loss = float(rows[:, 0].mean())
        if self.progress.phase == "compiling":
            # A TPU compiles during its first step, which therefore runs alone.
            self.progress.phase, self.progress.compile_seconds = "training", ended - self.began

    def _validate_if_due(self) -> None:
        step = self.history.step
        if self.validation and (step % self.validate_every == 0 or step == self.steps):
            with averaged(self.model):
                if not math.isfinite(loss := self.validation(self._show_life)):
                    raise _diverged("The validation loss", step)
                if self.history.add_validation(loss):
                    self.best = self.model.get_weights()

    def _show_life(self) -> None:
        self.progress.signs_of_life += 1
        self._report()

    def _checkpoint_due(self) -> bool:
        if self.settings.checkpoint_steps:
            return self.history.step % self.settings.checkpoint_steps == 0
        return time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds

    def _checkpoint(self) -> None:
        history = self.history.snapshot()
        checkpoint = Checkpoint(history, [variable.numpy() for variable in self.variables], self.best)
        self.checkpoints.save(checkpoint, then=lambda: self._write_curves(history))
        self.saved_step, self.saved_at = history.step, time.monotonic()

    def _halt_if_due(self) -> None:
        if self.history.step == self.control.halt_at:
            self.checkpoints.wait()
            self._report()
            self.control.halt()

    def _report(self) -> None:
        progress = self.progress
        progress.step, progress.checkpoint_step = self.history.step, self.checkpoints.step
        if progress.phase == "training":
            progress.train_seconds = time.monotonic() - self.began - progress.compile_seconds
        self.report(progress.model_copy())

    def _write_curves(self, history: History) -> None:
        self.bucket.save(layout.curves(self.id), history.curves())
        with tempfile.TemporaryDirectory() as folder:
            history.write_tensorboard(self.loop.names, Path(folder))
            self.bucket.upload_folder(Path(folder), layout.tensorboard(self.id))

    def _publish(self) -> None:
        with averaged(self.model):
            weights = self.best or self.model.get_weights()
        if any(np.isnan(array).any() for array in weights):
            raise _diverged("A weight", self.history.step)
        self.checkpoints.wait()
        self._write_curves(self.history)
        if generator := image_generator(self.model):
            self.model.set_weights(weights)
            self.bucket.write(f"{layout.output(self.id)}/samples.png", sample_grid(generator, self.settings.seed))
        upload_arrays(self.bucket, layout.weights(self.id), weights)


def _diverged(what: str, step: int) -> TpulineError:
    return TpulineError(
        f"{what} is not finite at step {step}, so nothing is published. Lower train.learning_rate, "
        "clip the gradients, or look in the loss for a logarithm of zero or a division by it."
    )
