"""A model's versions, and which one is served. One document, so that a promotion is one compare-and-swap."""

from collections.abc import Set
from datetime import datetime
from itertools import groupby
from typing import Self

from pydantic import Field, model_validator

from tpuline.job import layout
from tpuline.job.base import Part, Stored, now
from tpuline.job.documents.origin import UNKNOWN, Acceptance
from tpuline.job.errors import BadInput
from tpuline.job.sweep import Settings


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
    pretrained: str | None = Field(default=None, exclude_if=lambda source: source is None)
    """The model that it started from, as SOURCE@REVISION."""
    tpuline: str
    fingerprint: str
    metrics: dict[str, float]
    baseline: dict[str, float]
    usd: float
    reason: str
    """Why the gate promoted it, or did not."""
    parent: int | None = None
    """The version whose weights it began with."""
    inherited: list[str] = []
    """The datasets of all its ancestors, which it has learned from too."""
    settings: Settings = {}
    """Those of the trial that won its sweep, in place of the plan's."""
    origin: str | None = None
    """For a copy from another stack, the original's path. Its run lies there, and so does its parent."""
    accepted: Acceptance | None = None
    data_time: datetime | None = None
    """As its run's record has it."""

    @property
    def data_as_of(self) -> datetime:
        return self.data_time or self.created

    @property
    def datasets(self) -> list[str]:
        """All that it has learned from, each once."""
        return list(dict.fromkeys([*self.inherited, *filter(None, [self.dataset])]))


class Checksums(Stored):
    """Of a version's files, as they were stored."""

    crc32c: dict[str, int]


class Service(Part):
    """A version's going into service."""

    version: int
    time: datetime = Field(default_factory=now)
    by: str = UNKNOWN
    reason: str = ""
    rollback: bool = False


class Registry(Stored):
    name: str
    versions: list[Version] = []
    promoted: list[int] = []
    """A stack, with the current version last."""
    rolled_back: list[int] = []
    """Those that a person took out of service."""
    services: list[Service] = []
    """The first release wrote none, so read `history`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """A garbled registry may still be JSON, and `prune` deletes the versions that it fails to list."""
        for version in self.versions:
            if "/versions/" in version.path and not version.path.endswith(layout.version(self.name, version.version)):
                raise ValueError(f"version {version.version} of '{self.name}' has another's path")
        if unlisted := {*self.promoted, *self.rolled_back} - {version.version for version in self.versions}:
            raise ValueError(f"it does not list version {min(unlisted)}")
        return self

    @property
    def current(self) -> Version | None:
        return self.version(self.promoted[-1]) if self.promoted else None

    @property
    def previous(self) -> int | None:
        """What a rollback would serve. Whoever went back to an older version took the newer ones out of service."""
        earlier = (number for number in reversed(self.promoted) if number < self.promoted[-1])
        return next((number for number in earlier if number not in self.rolled_back), None)

    @property
    def history(self) -> list[Service]:
        """What served when, the oldest first. Of what the first release did, only the order is known."""
        if not self.promoted or (self.services and self.services[-1].version == self.promoted[-1]):
            return self.services
        last = self.services[-1].version if self.services else 0
        undone = [number for number in self.rolled_back if number > max(last, self.promoted[-1])]
        order = [*(self.promoted[-1:] if self.services else self.promoted), *sorted(undone)]
        found = [
            Service(version=each.version, time=each.created, reason=each.reason) for each in map(self.version, order)
        ]
        if undone:
            back = {"version": self.promoted[-1], "reason": f"version {max(undone)} was rolled back", "rollback": True}
            found.append(found[-1].model_copy(update=back))
        return [*self.services, *found]

    @property
    def hold(self) -> Service | None:
        """The rollback after which no person has promoted a version yet."""
        return next((service for service in self.history[-1:] if service.rollback), None)

    @property
    def needed(self) -> set[int]:
        """The current version, the one that a rollback would serve, and those whose like the gate must refuse."""
        return {*self.promoted[-1:], *filter(None, [self.previous]), *self.rolled_back}

    def version(self, number: int) -> Version:
        for version in self.versions:
            if version.version == number:
                return version
        raise BadInput(f"'{self.name}' has no version {number}. `tpuline models` lists them.")

    def promote(self, number: int, by: str = UNKNOWN, reason: str = "") -> None:
        history = self.history
        if self.version(number) != self.current:
            self.promoted.append(number)
        self.rolled_back = [other for other in self.rolled_back if other != number]
        self.services = [*history, Service(version=number, by=by, reason=reason)]

    def promote_by_hand(self, number: int, by: str, reason: str = "") -> None:
        left = [other for other in self.promoted[-1:] if other > number]
        self.promote(number, by, reason or "it was chosen by hand")
        self.rolled_back += left

    def roll_back(self, by: str = UNKNOWN, reason: str = "") -> None:
        if (number := self.previous) is None:
            raise BadInput(
                f"'{self.name}' has no earlier promoted version that has not been rolled back already. "
                "Choose one with `tpuline promote`."
            )
        history, left = self.history, self.promoted[-1]
        while self.promoted[-1] != number:
            self.promoted.pop()
        self.rolled_back.append(left)
        reason = f"version {left} was rolled back" + f": {reason}" * bool(reason)
        self.services = [*history, Service(version=number, by=by, reason=reason, rollback=True)]

    def remove(self, numbers: Set[int]) -> None:
        """Those that are needed stay."""
        gone = numbers - self.needed
        self.versions = [version for version in self.versions if version.version not in gone]
        self.promoted = [number for number, _ in groupby(number for number in self.promoted if number not in gone)]
