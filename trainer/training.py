"""The outer loop: when to validate, take a checkpoint, report and stop."""

import math
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.node import Phase, Progress
from tpuline.job.documents.parent import Parent
from tpuline.job.documents.plan import Plan
from tpuline.job.training import check_batch
from tpuline.models.usercode import blame
from tpuline.models.warm_start import inherited_weights
from tpuline.models.weights import write_arrays
from tpuline.trainer.blocks import Prefetch, capacity
from tpuline.trainer.checkpoints import Checkpoints, upload_checked
from tpuline.trainer.code import open_code
from tpuline.trainer.engine import Block, Engine, Sizes, Weights
from tpuline.trainer.faults import Diverged
from tpuline.trainer.history import History
from tpuline.trainer.input.advice import STARVED_SHARE, input_advice
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.refit import Refit
from tpuline.trainer.tuning import score_test_split, start_pretrained
from tpuline.trainer.validation import Validation, validation_batches

CALL_SECONDS = 0.5
"""The aim for one call of the inner loop, and so the delay of a report or a stop."""
STARVED_SECONDS = 2


@dataclass
class Control:
    """How the world outside interrupts training."""

    stop: Event = field(default_factory=Event)
    """Once it is set, training takes a checkpoint and ends."""
    halt_at: int | None = None
    halt: Callable[[], None] = lambda: None
    """Called at exactly step `halt_at`, with no upload under way."""
    prune: Callable[[History, int], bool] = lambda history, steps: False
    """Whether to give up for good, by the validations so far and the run's length."""
    renewable: bool = False
    """Whether a new process will go on, if this one returns before the work has ended."""
    so_far: Progress = field(default_factory=Progress)
    """What the processes before this one did on this node."""


def train(
    bucket: Bucket,
    run: str,
    plan: Plan,
    manifest: Manifest,
    engine: Engine,
    report: Callable[[Progress], None],
    control: Control | None = None,
) -> Progress:
    """Train from the run's newest whole checkpoint, and leave its best weights and its curves in the bucket."""
    check_batch(plan.job.batch_size, engine.replicas, "this machine", plan.job.train.accumulate)
    code = open_code(bucket, plan)
    with (
        tempfile.TemporaryDirectory() as cache,
        blame(code),
        closing(
            Reader.for_training(
                bucket, manifest, Path(cache), plan.job.batch_size, engine.share, plan.job.train.class_weight
            )
        ) as reader,
    ):
        training = Training(bucket, run, plan, engine, report, control or Control(), reader, code)
        training.run()
        if training.done:
            training.publish()
            training.warn_if_starved()
        return leave(engine, training.progress, "finished" if training.done else "stopped", report)


def leave(engine: Engine, progress: Progress, phase: Phase, report: Callable[[Progress], None]) -> Progress:
    """A process's last word, once every host has done its work."""
    engine.agree()
    engine.close()
    report(progress := progress.model_copy(update={"phase": phase}))
    return progress


def _sizes(reader: Reader, batch_size: int, steps: int, engine: Engine) -> Sizes:
    held_out = validation_batches(reader.examples("validation"), batch_size, engine.replicas, engine.share.hosts)
    return Sizes(batch_size, steps, *(capacity(reader.spec, batch_size, batches) for batches in (steps, held_out)))


class Training:
    def __init__(
        self,
        bucket: Bucket,
        run: str,
        plan: Plan,
        engine: Engine,
        report: Callable[[Progress], None],
        control: Control,
        reader: Reader,
        code: Path | None,
    ) -> None:
        self.bucket, self.id, self.report, self.control, self.reader = bucket, run, report, control, reader
        self.began, self.engine, self.settings = time.monotonic(), engine, plan.job.train
        self.refits = plan.job.refits
        epoch = reader.steps_per_epoch(plan.job.batch_size)
        self.steps = self.settings.length(epoch)
        self.validate_every = self.settings.validate_every or epoch
        self.checkpoints = Checkpoints(bucket, run, reader.manifest.digest, engine)
        self.history, self.prefetch = History(), Prefetch(engine)
        self.progress = Progress(
            phase="compiling", steps=self.steps, engine=plan.job.engine, device=engine.device, replicas=engine.replicas
        )
        self._report()

        self.sizes = _sizes(reader, plan.job.batch_size, self.steps, engine)
        engine.build(plan.job, reader.spec, code, self.sizes)
        start_pretrained(engine, bucket, reader.manifest)
        self.history, self.best = self.checkpoints.restore()
        if reader.spec.parent and not self.history.step:
            self._start_from(reader.spec.parent)
        self.progress.first_step, self.progress.warnings = self.history.step, self.checkpoints.warnings
        self.in_memory = self.steps - self.history.step > epoch and reader.keep_if_it_fits(engine.share)
        self.validation = None
        if reader.examples("validation") and engine.validates:
            self.validation = Validation(engine, reader, self.sizes, self.prefetch)
        elif self.settings.early_stopping:
            self.progress.warnings.append("train.early_stopping does nothing: this job has no validation loss.")
        self.saved_step, self.saved_at = self.history.step, time.monotonic()
        self.pace, self.pruned = 1, False
        self._prune_if_behind()
        (halt_at,) = engine.agree(-1 if control.halt_at is None else control.halt_at)
        control.halt_at = None if halt_at < 0 else halt_at

    def _start_from(self, parent: Parent) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            self.bucket.download(layout.weights(parent.run), file := Path(scratch, "weights.npz"))
            self.engine.assign(inherited_weights(self.engine.model, parent, file))

    def run(self) -> None:
        """Until it is done, or else stopped with a checkpoint."""
        settings, size, first = self.settings, self.sizes.train_block, self.history.step
        feed = self.reader.training(self.sizes.batch, settings.seed, first, settings.augment, self.engine.share)
        blocks = self.prefetch((feed.draw(size) for _ in range(first, self.steps, size)), feed.finish)
        try:
            self._halt_if_due()
            stop = self.engine.agree(self.control.stop.is_set())[0]
            while not self.done and not stop:
                if (begin := (self.history.step - first) % size) == 0:
                    block = next(blocks)
                pace = self._advance(block, begin)
                self._validate_if_due()
                self._report()
                # Hosts have clocks and signals of their own, and must do the same thing at the same step.
                stop, due, slowest = self.engine.agree(self.control.stop.is_set(), self._checkpoint_due(), -pace)
                self.pace = -slowest
                if due:
                    self._checkpoint()
                self._halt_if_due()
            if not self.done and self.history.step > self.saved_step:
                self._checkpoint()
        finally:
            blocks.close()
            self.checkpoints.wait()
        self._report()

    @property
    def done(self) -> bool:
        patience = self.settings.early_stopping or math.inf
        return self.history.step >= self.steps or self.history.stale >= patience or self.pruned

    def _advance(self, block: Block, begin: int) -> int:
        """One call of the inner loop, up to the next step where anything is due. Returns the steps that suit a call."""
        step = self.history.step
        periods = [self.validate_every, self.settings.checkpoint_steps, self.control.halt_at, self.steps]
        count = min(
            self.pace, self.sizes.train_block - begin, *(period - step % period for period in periods if period)
        )
        started = time.monotonic()
        rows = self.engine.train(block, begin, count, step)
        ended = time.monotonic()
        if not (finite := np.isfinite(rows[:, 0])).all():
            raise Diverged("The loss", step + 1 + int(finite.argmin()))
        self.history.add_steps(rows, self.steps)
        self.progress.loss = float(rows[:, 0].mean())
        if self.progress.phase == "compiling":
            # A TPU compiles during its first step, which therefore runs alone.
            self.progress.phase, self.progress.compile_seconds = "training", ended - self.began
            self.prefetch.waited = 0
        return max(1, min(int(CALL_SECONDS * count / (ended - started)), self.sizes.train_block))

    def _validate_if_due(self) -> None:
        step = self.history.step
        if self.validation and (step % self.validate_every == 0 or step == self.steps):
            with self.engine.evaluating():
                if not all(map(math.isfinite, losses := self.validation.losses(self._show_life))):
                    raise Diverged("The validation loss", step)
                if self.history.add_validation(*losses):
                    self.best = self.engine.weights()
            self._prune_if_behind()

    def _prune_if_behind(self) -> None:
        self.pruned = bool(self.engine.agree(not self.done and self.control.prune(self.history, self.steps))[0])

    def _show_life(self) -> None:
        self.progress.signs_of_life += 1
        self._report()

    def _checkpoint_due(self) -> bool:
        if self.settings.checkpoint_steps:
            return self.history.step % self.settings.checkpoint_steps == 0
        return time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds

    def _checkpoint(self) -> None:
        history = self.history.snapshot()
        self.checkpoints.save(history, self.best, then=lambda: self.write_curves(history))
        self.saved_step, self.saved_at = history.step, time.monotonic()

    def _halt_if_due(self) -> None:
        if self.history.step == self.control.halt_at:
            self.checkpoints.wait()
            self.engine.agree()
            self._report()
            self.control.halt()

    def _report(self) -> None:
        progress = self.progress
        progress.step, progress.checkpoint_step = self.history.step, self.checkpoints.step
        if progress.phase == "training":
            progress.train_seconds = time.monotonic() - self.began - progress.compile_seconds
            progress.input_seconds = self.prefetch.waited
        self.report(progress.model_copy())

    def warn_if_starved(self) -> None:
        waited, whole = self.progress.input_seconds, self.progress.train_seconds
        if waited > max(STARVED_SECONDS, STARVED_SHARE * whole):
            advice = input_advice(self.reader.manifest, self.in_memory)
            self.progress.warnings.append(f"The devices waited for data {waited / whole:.0%} of the time. {advice}")

    def write_curves(self, history: History) -> None:
        self.bucket.save(layout.curves(self.id), history.curves())
        with tempfile.TemporaryDirectory() as folder:
            history.write_tensorboard(self.engine.figures, Path(folder))
            self.bucket.upload_folder(Path(folder), layout.tensorboard(self.id))

    def publish(self) -> None:
        with self.engine.evaluating():
            weights = self.best or self.engine.weights()
        self.checkpoints.wait()
        if self.reader.manifest.task == "next_token" and self.reader.examples("test"):
            scores = score_test_split(self.engine, self.reader, self.sizes, weights, self._show_life)
            if not self.engine.share.host:
                self.bucket.save(layout.node_scores(self.id), scores)
        if self.refits:
            refit = Refit(self.engine, self.reader, self.sizes, self.settings.seed, self._show_life)
            weights = refit.through("validation", weights)
            if (served := refit.through("test", weights)) is not weights:
                self._upload(served, layout.refit_weights(self.id))
        if not self.engine.share.host:
            self.write_curves(self.history)
        self._upload(weights, layout.weights(self.id))

    def _upload(self, weights: Weights, key: str) -> None:
        arrays = self._finite(self.engine.gathered(weights))
        if self.engine.share.host:
            deque(arrays, 0)
            return
        with tempfile.TemporaryDirectory() as scratch:
            write_arrays(file := Path(scratch, "weights.npz"), arrays)
            upload_checked(self.bucket, file, key)

    def _finite(self, arrays: Iterator[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
        for path, array in arrays:
            if np.isnan(array).any():
                raise Diverged("A weight", self.history.step)
            self._show_life()
            yield path, array
