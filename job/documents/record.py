"""A run's own account of itself, since KFP knows only that a task failed."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tpuline.job.base import Part, Stored, now
from tpuline.job.documents.origin import Acceptance, Commit
from tpuline.job.documents.receipt import Listing, Receipt
from tpuline.job.documents.verdict import Verdict, size

STEPS = ("convert", "check", "train", "export", "evaluate", "release")
CANCELLED = "The run was cancelled."
NO_WORD = "It ended with no word: it was killed, ran out of memory, or KFP could not start it."


class Step(Part):
    status: Literal["running", "succeeded", "failed"] = "running"
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    note: str = ""

    def end(self, status: Literal["succeeded", "failed"], note: str = "") -> None:
        self.status, self.note, self.ended = status, note, now()

    @property
    def seconds(self) -> float:
        return ((self.ended or now()) - self.started).total_seconds()


class Failure(Part):
    step: str
    message: str
    exit_status: int = 1


class Submission(Part):
    """Where the pipeline runs, and that backend's name for it."""

    on: str
    handle: str


class Drift(Part):
    column: str
    distance: float
    """In standard deviations of the current model's data."""
    detail: str


class UnseenGroups(Part):
    """The test examples whose value in a column of groups, such as patients, is not among those that were learned."""

    column: str
    groups: int = 0
    examples: int
    metrics: dict[str, float]
    seen_metrics: dict[str, float]
    """On the other test examples."""
    hidden: bool = False
    """There were too few, so `metrics` is that of all the test examples with the column hidden from the model."""

    def warning(self, metric: str) -> str:
        where, fix = f"column '{self.column}'", f"To split by it, set data.key to [{self.column}]."
        if metric not in self.metrics:
            return f"{where}: The test split gives no {metric} on values of it that training never saw. {fix}"
        which = f"on the {self.examples:,} test examples of the {self.groups:,} values that training never saw"
        if self.hidden:
            which = "at best on values that training never saw, by a test with the column hidden"
        seen = f", and {self.seen_metrics[metric]:.4g} on those that it saw" if metric in self.seen_metrics else ""
        return f"{where}: {metric} is {self.metrics[metric]:.4g} {which}{seen}. {fix}"


class Evaluation(Part):
    metrics: dict[str, float] = {}
    baseline: dict[str, float] = {}
    baseline_name: str = ""
    examples: int = 0
    unseen_groups: UnseenGroups | None = Field(default=None, exclude_if=lambda found: found is None)


class Published(Part):
    version: int
    path: str
    promoted: bool
    reason: str
    hf_path: str | None = None
    """For a language model, whose version is a Hugging Face folder."""


class Record(Stored):
    run: str
    name: str
    plan: str
    user: str | None = None
    git: Commit | None = None
    may_promote: bool = True
    accepter: str | None = None
    """Who gave `--accept-data`."""
    accepted: Acceptance | None = None
    again: str | None = None
    """The run that this one repeats."""
    execution: str | None = None
    """The KFP job that owns the run. Resuming starts another."""
    superseded: list[str] = []
    """Earlier executions, whose steps may outlive their cancellation."""
    submission: Submission | None = None
    status: Literal["running", "succeeded", "unchanged", "failed"] = "running"
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    steps: dict[str, Step] = {}
    failure: Failure | None = None
    dataset: str | None = None
    data_time: datetime | None = None
    """When the source was read. For an earlier state of the data in service, a time before that data's."""
    pretrained: str | None = None
    """The model that it starts from, as SOURCE@REVISION."""
    snapshot: str | None = None
    """The digest of that model's copy in the bucket."""
    fingerprint: str | None = None
    """Names the data, the code and the job together."""
    same_as: str | None = None
    """For an unchanged run, the earlier one that did the work."""
    parent: int | None = None
    """The version that training starts from."""
    inherited: list[str] = []
    """The datasets of that version and of its own ancestors."""
    drift: list[Drift] = []
    verdict: Verdict | None = None
    receipt: Receipt = Field(default_factory=Receipt)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    model: Published | None = None
    listing: Listing | None = None
    warnings: list[str] = []
    """The data's, and those that a step added with `Run.warn`."""

    @property
    def outcome(self) -> str:
        """The status that people see. A cancel is stored as a failure, which is all that an older schedule can read."""
        return "cancelled" if self.failure and self.failure.message == CANCELLED else self.status

    @property
    def exit_status(self) -> int:
        return self.failure.exit_status if self.failure else 0

    @property
    def is_over(self) -> bool:
        """Whether it has been closed, or failed before any pipeline took it up."""
        return bool(self.ended or (self.failure and not self.submission and not self.execution))

    @property
    def all_warnings(self) -> list[str]:
        """With the check's and the receipt's."""
        checked = map(str, self.verdict.warnings if self.verdict else [])
        return list(dict.fromkeys([*self.warnings, *checked, *self.receipt.warnings]))

    @property
    def memory(self) -> str | None:
        """The node's real peak beside the check's figure, where both are of the same kind of device."""
        verdict, peak = self.verdict, self.receipt.peak_bytes
        if not (peak and verdict and verdict.hbm_bytes and verdict.device == self.receipt.device):
            return None
        counted = "estimated" if verdict.estimated else "counted"
        return f"{size(peak)} on each {verdict.unit} at its peak; the check {counted} {size(verdict.hbm_bytes)}"

    @property
    def step(self) -> str:
        """The step that is in hand, or next."""
        done = {name for name, step in self.steps.items() if step.status == "succeeded"}
        return next(name for name in STEPS if name == "release" or (self.status == "running" and name not in done))

    def fail_if_unfinished(self, message: str = NO_WORD) -> None:
        if self.step != "release":
            self.fail(self.step, message)

    @property
    def unexplained(self) -> bool:
        """Whether its backend may know more: the run is still open, or its cause is only a guess."""
        return self.failure.message == NO_WORD if self.failure else not self.ended

    def explain(self, cause: str) -> None:
        """Take in that the pipeline has ended, with what its backend gives as the cause, if anything."""
        self.fail_if_unfinished()
        if self.failure and self.unexplained and cause:
            self.failure.message = cause[:2000]

    def fail(self, step: str, message: str, exit_status: int = 1) -> None:
        """Mark the run as failed. The first cause stands."""
        self.status = "failed"
        self.failure = self.failure or Failure(step=step, message=message, exit_status=exit_status)
        for open_step in self.steps.values():
            if open_step.status == "running":
                open_step.end("failed")
