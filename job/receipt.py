"""What a run rented, and what came of it."""

from datetime import datetime

from tpuline.job.base import Part


class Rental(Part):
    """One attempt's node."""

    node: str
    zone: str
    type: str
    spot: bool
    requested: datetime
    ready: datetime | None = None
    released: datetime | None = None
    outcome: str = ""
    seconds: dict[str, float] = {}
    """By phase: waiting, startup, compilation, training, redone."""
    usd: dict[str, float] = {}
    """Estimated, by the same phases."""


class Receipt(Part):
    nodes: list[Rental] = []
    activity: str = ""
    """What the train step is doing now, in a few words."""
    attempts: int = 0
    resumed_from: list[int] = []
    steps: int = 0
    train_seconds: float = 0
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
