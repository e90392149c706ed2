"""A model's versions, and which one is served. One document, so that a promotion is one compare-and-swap."""

from collections.abc import Set
from datetime import datetime
from itertools import groupby
from typing import Self

from pydantic import Field, model_validator

from tpuline.job import layout
from tpuline.job.base import Part, Stored, now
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

    @property
    def datasets(self) -> list[str]:
        """All that it has learned from, each once."""
        return list(dict.fromkeys([*self.inherited, *filter(None, [self.dataset])]))


class Checksums(Stored):
    """Of a version's files, as they were stored."""

    crc32c: dict[str, int]


class Registry(Stored):
    name: str
    versions: list[Version] = []
    promoted: list[int] = []
    """A stack, with the current version last."""
    rolled_back: list[int] = []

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
    def needed(self) -> set[int]:
        """The current version, the one that a rollback would serve, and those whose like the gate must refuse."""
        return {*self.promoted[-2:], *self.rolled_back}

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

    def remove(self, numbers: Set[int]) -> None:
        """Those that are needed stay."""
        gone = numbers - self.needed
        self.versions = [version for version in self.versions if version.version not in gone]
        self.promoted = [number for number, _ in groupby(number for number in self.promoted if number not in gone)]
