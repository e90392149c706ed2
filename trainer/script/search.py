"""A sweep over a script's variables. Every host runs each trial, and the first decides what comes next."""

import math
from collections.abc import Callable
from contextlib import suppress

from pydantic import JsonValue

from tpuline.cloud.storage.disk import NO_ROOM
from tpuline.job import layout
from tpuline.job.documents.node import Progress
from tpuline.job.documents.trials import NOTE_CHARACTERS, Trial, Trials
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.metrics import direction_of, ranking_metric
from tpuline.job.script import METRICS, reported_metrics
from tpuline.job.sweep import VARIABLES, Range, described
from tpuline.trainer.script.execution import Execution
from tpuline.trainer.sweep.study import Dimension, propose


class Search:
    def __init__(self, execution: Execution) -> None:
        job = self.job = execution.plan.job
        assert job.sweep and job.script
        self.execution, self.bucket, self.host, self.sweep = execution, execution.bucket, execution.host, job.sweep
        self.id, space, variables = execution.assignment.run, job.sweep.space, job.script.env
        own = {key: _own(values, variables.get(key.removeprefix(VARIABLES))) for key, values in space.items()}
        self.space = {key: Dimension(values, _unit(values, own[key])) for key, values in space.items()}
        self.trials = self._stored() or Trials(trials=[Trial(number=1, settings=own)])

    def run(self) -> Progress:
        progress, warnings = self.execution.progress, list[str]()
        while (trial := self.trials.running) and not self.execution.stop.is_set():
            script, before = trial.applied_to(self.job).script, sum(each.steps for each in self.trials.ended)
            assert script
            progress.trial = trial.number
            print(f"Trial {trial.number}: {described(trial.settings)}")
            ending = self.execution.run(script, layout.trial(self.id, trial.number), before)
            nodes_fault = ending.retry or NO_ROOM.search(ending.error or "")
            if ending.phase == "stopped" or nodes_fault or self.execution.leaks.withheld:
                return ending
            warnings += ending.warnings
            trial.steps = ending.step - before
            self.bucket.write(self._mark(trial, self.host.worker), (ending.error or "").encode())
            if self.host.worker:
                self._wait(lambda: self._moved_on(trial))
            else:
                self._conclude(trial)
        phase = "stopped" if self.trials.running else "finished"
        return progress.model_copy(update={"phase": phase, "warnings": list(dict.fromkeys(warnings))})

    def _conclude(self, trial: Trial) -> None:
        marks = [self._mark(trial, worker) for worker in range(len(self.host.addresses))]
        if not self._wait(lambda: all(map(self.bucket.exists, marks))):
            return
        if error := next(filter(None, map(self.bucket.read, marks)), None):
            cause, *output = error.decode().splitlines()
            trial.status, trial.note = "failed", " ".join([cause, *output[-1:]])[:NOTE_CHARACTERS]
        else:
            self._score(trial)
        trials, planned = self.trials.trials, self.sweep.trials
        if len(trials) < planned and (settings := propose(self.space, trials, planned, self.job.train.seed)):
            trials.append(Trial(number=len(trials) + 1, settings=settings))
        self.bucket.save(layout.trials(self.id), self.trials)

    def _score(self, trial: Trial) -> None:
        metrics, file = {}, self.execution.work / "output" / METRICS
        if file.is_file():
            with suppress(TpulineError):
                metrics = reported_metrics(file.read_bytes(), METRICS)
        chosen = self.trials.metric or self.sweep.maximize or self.sweep.minimize or self.job.gate.metric
        metric = chosen or ranking_metric(metrics)
        if metric not in metrics and self.trials.metric:
            trial.status, trial.note = "failed", f"It left no {metric} in {METRICS}."
            return
        if metric is None or metric not in metrics:  # The other trials would be paid for in vain.
            raise BadInput(
                f"sweep: trials are ranked by $TPULINE_OUTPUT/{METRICS}, where trial {trial.number} left "
                f'{", ".join(metrics) or "no figure"}. Have the script write one, such as {{"loss": 0.3}}, or name '
                "its own in sweep.minimize or sweep.maximize."
            )
        sign = -1 if self.sweep.maximize else 1 if self.sweep.minimize else -direction_of(metric)
        self.trials.metric = metric
        if math.isfinite(score := metrics[metric]):
            trial.status, trial.score, trial.loss = "finished", score, sign * score
        else:
            trial.status, trial.note = "diverged", f"{metric} is not finite"

    def _moved_on(self, trial: Trial) -> bool:
        if (stored := self._stored()) and len(stored.ended) >= trial.number:
            self.trials = stored
        return self.trials is stored

    def _wait(self, done: Callable[[], bool]) -> bool:
        while not done():
            if self.execution.stop.wait(self.host.poll_seconds):
                return False
        return True

    def _stored(self) -> Trials | None:
        return self.bucket.find(layout.trials(self.id), Trials)

    def _mark(self, trial: Trial, worker: int) -> str:
        return layout.trial_end(self.host.node, self.execution.assignment.id, trial.number, worker)


def _own(values: list[JsonValue] | Range, text: str | None) -> JsonValue:
    """The job's own value, as the space spells it. Where the job has none, the space's first."""
    choices = values.ends if isinstance(values, Range) else values
    if text is None:
        return choices[0]
    if text not in choices:
        for number in int, float:
            with suppress(ValueError):
                if isinstance(values, Range) or number(text) in choices:
                    return number(text)
    return text


def _unit(values: list[JsonValue] | Range, own: JsonValue) -> int | None:
    whole = isinstance(values, Range) and all(isinstance(each, int) for each in (*values.ends, own))
    return 1 if whole else None
