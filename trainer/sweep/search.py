"""Trials take turns on one engine. The first host decides what comes next, and tells the others through the bucket."""

import math
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import lacked_room
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.node import Phase, Progress
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.trials import NOTE_CHARACTERS, Status, Trial, Trials
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schema import Job
from tpuline.job.space import BATCH
from tpuline.job.sweep import described
from tpuline.job.training import check_batch
from tpuline.models.usercode import blame
from tpuline.trainer.code import open_code
from tpuline.trainer.engine import Engine
from tpuline.trainer.faults import Diverged, diagnose, is_out_of_memory
from tpuline.trainer.history import History
from tpuline.trainer.input.order import count_lanes
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.sweep.settings import defaults_of, settings_of, whole_keys
from tpuline.trainer.sweep.study import Dimension, propose, pruner
from tpuline.trainer.training import Control, Training, leave

SUMMED = ("signs_of_life", "compile_seconds", "train_seconds", "input_seconds")
TRIALS_PER_PROCESS = 10
"""Only a process's end frees all that TensorFlow compiled, and whatever the model's own code kept."""


def search(
    bucket: Bucket,
    run: str,
    plan: Plan,
    manifest: Manifest,
    engine: Engine,
    report: Callable[[Progress], None],
    control: Control | None = None,
) -> Progress:
    """Go on from the run's trials so far, and leave the best one's weights in that trial's folder."""
    with tempfile.TemporaryDirectory() as cache, ExitStack() as closers:
        readers = Readers(bucket, manifest, engine, Path(cache), closers)
        return Search(bucket, run, plan, engine, report, control or Control(), readers).run()


class Readers:
    """What one trial fetched and decoded serves the next, unless that one cuts or weighs the data otherwise."""

    def __init__(self, bucket: Bucket, manifest: Manifest, engine: Engine, cache: Path, closers: ExitStack) -> None:
        self.bucket, self.manifest, self.share = bucket, manifest, engine.share
        self.cache, self.closers = cache, closers
        self.open: dict[str, Reader] = {}

    def of(self, job: Job) -> Reader:
        batch, weights = job.batch_size, job.train.class_weight
        if (name := repr((self.share.lanes and count_lanes(self.manifest, batch), weights))) not in self.open:
            self.closers.close()
            self.open = {name: Reader.for_training(self.bucket, self.manifest, self.cache, batch, self.share, weights)}
            self.closers.enter_context(closing(self.open[name]))
        return self.open[name]


class Search:
    def __init__(
        self,
        bucket: Bucket,
        run: str,
        plan: Plan,
        engine: Engine,
        report: Callable[[Progress], None],
        control: Control,
        readers: Readers,
    ) -> None:
        assert plan.job.sweep
        self.bucket, self.id, self.plan, self.engine, self.readers = bucket, run, plan, engine, readers
        self.report, self.control, self.sweep, self.code = report, control, plan.job.sweep, open_code(bucket, plan)
        devices = {"engine": plan.job.engine, "device": engine.device, "replicas": engine.replicas}
        self.progress = control.so_far.model_copy(update=devices)
        self.space, self.defaults = self._dimensions(), defaults_of(plan.job, self.code)
        self.trials = bucket.find(layout.trials(run), Trials) or Trials(
            trials=[Trial(number=1, settings=settings_of(plan.job, self.code))]
        )

    def run(self) -> Progress:
        self._share()
        self._count_ended_steps()
        unfinished: Phase = "stopped"
        while (trial := self.trials.running) and not self.engine.agree(self.control.stop.is_set())[0]:
            rival, before = Trials(trials=self.trials.ended).best, self._ended_steps
            try:
                self._train(trial, rival)
            except Exception as error:
                trial.status, trial.note, trial.loss = *_outcome(error), None
                trial.steps = error.step if isinstance(error, Diverged) else max(self.progress.step - before, 0)
                log.warning("Trial %d ended early", trial.number, exc_info=not isinstance(error, Diverged))
            log.info("Trial %d, %s: %s, loss %s", trial.number, described(trial.settings), trial.status, trial.loss)
            self._share()
            if trial.status == "running":
                break
            self._count_ended_steps()
            if not self.engine.share.host:
                self._clear_away(trial, rival)
            if self.control.renewable and trial.number % TRIALS_PER_PROCESS == 0:
                unfinished = "stopped" if self.engine.agree(self.control.stop.is_set())[0] else "starting"
                break
        if self.progress.first_step is None:
            self.progress.first_step = self.progress.step
        return leave(self.engine, self.progress, unfinished if self.trials.running else "finished", self.report)

    @property
    def _ended_steps(self) -> int:
        return sum(trial.steps for trial in self.trials.ended)

    def _dimensions(self) -> dict[str, Dimension]:
        job = self.plan.job
        # A rehearsal's winner must suit the TPU too.
        shares = math.lcm(self.engine.replicas, accelerator(job.rented.type).replicas) * job.train.accumulate
        units = {key: shares if key == BATCH else 1 for key in whole_keys(job, self.code)}
        return {key: Dimension(values, units.get(key)) for key, values in self.sweep.space.items()}

    def _train(self, trial: Trial, rival: Trial | None) -> None:
        """Until it ends or is stopped. Only weights that beat the rival's are published."""
        job, run = trial.applied_to(self.plan.job), layout.trial(self.id, trial.number)
        check_batch(job.batch_size, self.engine.replicas, "this machine", job.train.accumulate)
        before, halt_at = self._ended_steps, self.control.halt_at or 0
        prunes = pruner(self.trials.ended)
        control = replace(
            self.control,
            halt_at=halt_at - before if halt_at > before else None,
            prune=lambda history, length: self.sweep.pruning and prunes(_curve(history, length)),
        )
        plan, report = self.plan.model_copy(update={"job": job}), self._reporter(trial, before)
        with blame(self.code):
            training = Training(
                self.bucket, run, plan, self.engine.another(), report, control, self.readers.of(job), self.code
            )
            if not training.validation:
                raise TpulineError("A sweep ranks its trials by a validation loss, and this job has none.")
            trial.length = training.steps
            training.run()
            history = training.history
            trial.steps, trial.curve = history.step, _curve(history, training.steps)
            trial.loss = None if history.best is None else history.validation[history.best].task_loss
            trial.status = "pruned" if training.pruned else "finished" if training.done else "running"
            if not training.pruned and Trials(trials=[*filter(None, [rival]), trial]).best is trial:
                training.publish()
            elif not self.engine.share.host:
                training.write_curves(history)
            if trial.number == 1 and training.done:
                training.warn_if_starved()
                report(training.progress)

    def _reporter(self, trial: Trial, before: int) -> Callable[[Progress], None]:
        """Tells a trial's progress as the whole sweep's."""
        base, left = self.progress, self.sweep.trials - trial.number + 1

        def report(own: Progress) -> None:
            first = own.first_step if own.first_step is None else before + own.first_step
            whole = {name: getattr(base, name) + getattr(own, name) for name in SUMMED} | {
                "trial": trial.number,
                "step": before + own.step,
                "steps": before + left * (own.steps or 0),
                "first_step": first if base.first_step is None else base.first_step,
                "checkpoint_step": before + own.checkpoint_step,
                "warnings": list(dict.fromkeys([*base.warnings, *own.warnings])),
            }
            self.progress = own.model_copy(update=whole)
            self.report(self.progress)

        return report

    def _share(self) -> None:
        """Stores the trials, with the next one if it is due. Every host goes on with what was stored."""
        trials, key = self.trials, layout.trials(self.id)
        self.engine.agree()
        if not self.engine.share.host:
            planned, seed = self.sweep.trials, self.plan.job.train.seed
            due = not trials.running and len(trials.trials) < planned
            if due and (settings := propose(self.space, trials.trials, planned, seed, self.defaults)):
                trials.trials.append(Trial(number=len(trials.trials) + 1, settings=settings))
            self.bucket.save(key, trials)
        self.engine.agree()
        self.trials = self.bucket.load(key, Trials)

    def _count_ended_steps(self) -> None:
        self.progress = self.progress.model_copy(update=dict.fromkeys(("step", "checkpoint_step"), self._ended_steps))

    def _clear_away(self, trial: Trial, rival: Trial | None) -> None:
        """Only once the trial's end is on record."""
        self.bucket.delete_folder(layout.checkpoints(layout.trial(self.id, trial.number)))
        best = self.trials.best
        for number in {each.number for each in (trial, rival) if each} - {best and best.number}:
            for key in layout.every_weights(layout.trial(self.id, number)):
                self.bucket.delete(key)


def _curve(history: History, length: int) -> list[tuple[int, float]]:
    """At each validation, the task's loss with the weights that would then have been kept."""
    curve, best = {}, None
    for point in history.validation:
        best = point if best is None or point.loss < best.loss else best
        curve[100 * point.step // length] = best.task_loss
    return list(curve.items())


def _outcome(error: Exception) -> tuple[Status, str]:
    """Raises again what is no fault of one trial's settings: that of the node, the bucket or the data."""
    if isinstance(error, Diverged):
        return "diverged", error.finding
    message, retry = diagnose(error)
    if is_out_of_memory(error):
        return "too_large", message[:NOTE_CHARACTERS]
    if retry or lacked_room(error) or (isinstance(error, TpulineError) and not isinstance(error, BadInput)):
        raise error
    return "failed", message[:NOTE_CHARACTERS]
