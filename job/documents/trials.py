"""A sweep's trials so far. With the running trial's checkpoint, they are all that another node needs to go on."""

from typing import Literal

from pydantic import Field

from tpuline.job.base import Part, Stored
from tpuline.job.schema import Job
from tpuline.job.space import varied
from tpuline.job.sweep import Settings

Status = Literal[
    "running",
    "finished",
    "pruned",  # Stopped early, for doing worse than earlier trials.
    "diverged",
    "too_large",
    "failed",  # Its settings make no model, or the model's code raised an error.
    "interrupted",  # The budget ended in its middle.
]


NOTE_CHARACTERS = 500


class Trial(Part):
    number: int
    """From 1."""
    settings: Settings
    """The first trial's are the job's own, with None for what only the model's code knows."""
    status: Status = "running"
    loss: float | None = None
    """The task's loss on the validation split, with the trial's best weights. For a script its score, or minus
    that where higher is better."""
    score: float | None = Field(default=None, exclude_if=lambda score: score is None)
    """A script's own figure."""
    steps: int = 0
    length: int | None = None
    """The steps that it was to take."""
    curve: list[tuple[int, float]] = []
    """The loss so far, by the percent of its length that had passed."""
    note: str = ""

    @property
    def shown(self) -> float | None:
        return self.loss if self.score is None else self.score

    def applied_to(self, job: Job) -> Job:
        return job if self.number == 1 and not job.script else varied(job, self.settings)


class Trials(Stored):
    trials: list[Trial] = []
    winner: int | None = None
    """Set once the search is over, and that trial's weights are the run's."""
    metric: str | None = None
    """The figure by which a script's trials are ranked."""

    @property
    def running(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.status == "running"), None)

    @property
    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status != "running"]

    @property
    def best(self) -> Trial | None:
        """Its weights are in the bucket. Of equals, the earliest."""
        eligible = (trial for trial in self.trials if trial.status in ("running", "finished", "interrupted"))
        return min((trial for trial in eligible if trial.loss is not None), key=lambda t: t.loss or 0, default=None)
