"""A model's versions, and which one is served. One document, so that a promotion is one compare-and-swap."""

from datetime import datetime

from pydantic import Field

from tpuline.job.base import Part, Stored, now
from tpuline.job.errors import BadInput


class Version(Part):
    """One immutable model, with its lineage."""

    version: int
    path: str
    created: datetime = Field(default_factory=now)
    run: str
    plan: str
    """The job, as stored."""
    dataset: str | None
    code: str | None
    tpuline: str
    fingerprint: str
    metrics: dict[str, float]
    baseline: dict[str, float]
    usd: float
    reason: str
    """Why the gate promoted it, or did not."""


class Registry(Stored):
    name: str
    versions: list[Version] = []
    promoted: list[int] = []
    """A stack, with the current version last."""
    rolled_back: list[int] = []

    @property
    def current(self) -> Version | None:
        return self.version(self.promoted[-1]) if self.promoted else None

    def version(self, number: int) -> Version:
        for version in self.versions:
            if version.version == number:
                return version
        raise BadInput(f"'{self.name}' has no version {number}. `tpuline models` lists them.")

    def promote(self, number: int) -> None:
        if self.version(number) != self.current:
            self.promoted.append(number)
        self.rolled_back = [other for other in self.rolled_back if other != number]

    def roll_back(self) -> None:
        if len(self.promoted) < 2:
            raise BadInput(f"'{self.name}' has no earlier promoted version. Choose one with `tpuline promote`.")
        self.rolled_back.append(self.promoted.pop())
