"""A run's live steps: a line for each that ends and, on a terminal, a bar for the one in hand."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.text import Text

from tpuline.client.console import err
from tpuline.client.runs.logs import Echo
from tpuline.cloud.log import visible
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.run import read_trials
from tpuline.job.documents import node
from tpuline.job.documents.record import Record
from tpuline.job.documents.trials import Trial
from tpuline.job.sweep import described

PLAIN_LINE_SECONDS = 10
MARKS = {"succeeded": ("ok    ", "green"), "failed": ("FAILED", "red"), "cancelled": ("ended ", "yellow")}


class Display:
    def __init__(self, bucket: Bucket, echo: Echo | None = None) -> None:
        self.bucket, self.echo = bucket, echo
        self.trials_shown = 0
        text = TextColumn("{task.fields[detail]}", markup=False)
        columns = (SpinnerColumn(), TextColumn("{task.description:<8}"), BarColumn(20), text)
        self.bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
        self.task = self.bar.add_task("starting", total=None, detail="")
        self.ended: set[str] = set()
        self.activity = ""
        self.last_line = time.monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_terminal:
            self.bar.stop()

    def show(self, record: Record, progress: node.Progress | None) -> None:
        if self.echo and self.echo.with_steps:
            self.echo.show(record, last=bool(record.ended))
        elif self.echo and "train" in record.steps and "train" not in self.ended:
            self.echo.show(record, last=record.steps["train"].status != "running")
        if progress and progress.trial and progress.trial > self.trials_shown + 1:
            self._show_trials(record)
        for name, step in record.steps.items():
            if step.status != "running" and name not in self.ended:
                self.ended.add(name)
                if name == "train":
                    self._show_trials(record)
                mark = MARKS[
                    record.outcome if record.outcome == "cancelled" and step.status == "failed" else step.status
                ]
                self._line(Text.assemble(mark, f" {name:<8} {step.seconds:5.1f} s  {visible(step.note)}".rstrip()))
        name = record.step
        detail = record.steps[name].note if name in record.steps else ""
        if name == "train" and name in record.steps:
            detail = record.receipt.activity
            if detail not in ("", self.activity):
                self.activity = detail
                self._line(f"       {name:<8} {detail}")
        counting = progress if progress and progress.phase == "training" else None
        if counting:
            detail = describe(counting)
        self.bar.update(self.task, description=name, detail=visible(detail), completed=counting.step if counting else 0)
        self.bar.tasks[0].total = counting.steps if counting else None
        if not err.is_terminal and time.monotonic() - self.last_line > PLAIN_LINE_SECONDS:
            self._line(f"       {name:<8} {detail or 'working'}")

    def _show_trials(self, record: Record) -> None:
        trials = read_trials(self.bucket, record)
        for trial in trials.ended[self.trials_shown :]:
            self._line(f"       train    {trial_line(trial, trials.metric)}")
            self.trials_shown += 1

    def _line(self, line: Text | str) -> None:
        err.print(line)
        self.last_line = time.monotonic()


def trial_line(trial: Trial, metric: str | None) -> str:
    outcome = trial.note if trial.shown is None else f"{metric or 'loss'} {trial.shown:.4g}"
    return f"trial {trial.number} {trial.status} ({described(trial.settings)}): {outcome}"


def describe(progress: node.Progress) -> str:
    if not progress.steps:
        return f"{progress.step:,} lines of output"
    parts = [f"step {progress.step:,}/{progress.steps:,}"]
    if progress.trial:
        parts = [f"trial {progress.trial}", f"step {progress.step:,} of about {progress.steps:,} at most"]
    if progress.loss is not None:
        parts.append(f"loss {progress.loss:.4g}")
    if done := progress.step - (progress.first_step or 0):
        minutes, seconds = divmod(round((progress.steps - progress.step) * progress.train_seconds / done), 60)
        parts.append(f"{minutes}:{seconds:02} left")
    return ", ".join(parts)
