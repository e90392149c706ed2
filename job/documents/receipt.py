"""What a run rented, and what came of it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tpuline.job.base import Part
from tpuline.job.documents.node import Progress
from tpuline.job.tpu import Api

Outcome = Literal[
    "",
    "finished",
    "failed",  # The work's own error.
    "budget",
    "cancelled",
    "abandoned",  # Its pipeline was killed.
    "preempted",
    "hung",
    "lost",  # Any other fault of the node's.
    "stockout",
    "quota",
    "refused",
]


class Rental(Part):
    """One request for a node. It got one if `ready` is set."""

    node: str
    zone: str
    type: str
    spot: bool
    queued: bool = False
    declared: bool = False
    reused: bool = False
    """An earlier run had left it idle."""
    api: Api = "tpu"
    flex: bool = False
    reservation: str | None = None
    execution: str = ""
    hourly_usd: float = 0
    requested: datetime
    ready: datetime | None = None
    released: datetime | None = None
    billed_from: float = 0
    """Like the next five, in seconds since 1970."""
    billed_until: float = 0
    deadline: float = 0
    idle_until: float | None = None
    """The deadline with which it was left for the job's next run. It is billed until then, or until it is taken."""
    time_limit: float | None = None
    """When Google ends it by itself, on Compute Engine and with Flex-start."""
    began: float | None = None
    """When its first step was seen."""
    outcome: Outcome = ""
    detail: str = ""
    progress: Progress = Field(default_factory=Progress)
    seconds: dict[str, float] = {}
    """By phase: waiting, startup, compilation, training, redone, idle."""
    usd: dict[str, float] = {}
    """Estimated, by the same phases."""

    @property
    def tier(self) -> str:
        return "spot" if self.spot else "Flex-start" if self.flex else "reserved" if self.reservation else "on demand"

    def is_idle(self, now: float) -> bool:
        return bool(self.released and self.idle_until and self.billed_until > now)

    @property
    def billed_seconds(self) -> float:
        return max(self.billed_until - self.billed_from, 0)


class Receipt(Part):
    nodes: list[Rental] = []
    activity: str = ""
    """What the train step is doing now, in a few words."""
    attempts: int = 0
    resumed_from: list[int] = []
    steps: int = 0
    train_seconds: float = 0
    input_wait: float | None = None
    """The share of `train_seconds` in which the devices waited for data."""
    peak_bytes: int | None = None
    """The most memory that one `device` held, on any node."""
    engine: str = ""
    device: str = ""
    replicas: int = 0
    warnings: list[str] = []

    @property
    def usd(self) -> float:
        return sum(sum(rental.usd.values()) for rental in self.nodes)


class Listing(Part):
    """The look that confirmed what a run left behind."""

    time: datetime
    zones: list[str]
    left: list[str] = []
