"""What each kind of data is given, and its account of what it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.categories import MAX_CATEGORIES
from tpuline.data.sources import SourceFile
from tpuline.job import layout
from tpuline.job.addresses import without_secrets
from tpuline.job.data import Data, Split
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.manifest import REVISION, ROW, SPLITS, Manifest
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

MAX_NOTES = 50
MAX_BAD = 0.05
ALWAYS_LET_BY = 3
Progress = Callable[[str], object]


@dataclass
class Skipped:
    count: int = 0
    bad: int = 0
    """Those that are damaged. A row with no target is skipped, but is not bad."""
    bad_notes: list[str] = field(default_factory=list)
    other_notes: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return (self.bad_notes + self.other_notes)[:MAX_NOTES]

    def add(self, count: int, notes: Iterable[str], *, bad: bool = True) -> None:
        """`notes` is read only as far as there is room."""
        self.count += count
        self.bad += count * bad
        kept = self.bad_notes if bad else self.other_notes
        kept.extend(islice(notes, MAX_NOTES - len(kept)))

    def merge(self, other: "Skipped") -> None:
        self.add(other.bad, other.bad_notes)
        self.add(other.count - other.bad, other.other_notes, bad=False)

    def exceeds(self, total: int, max_bad: float | None) -> bool:
        return self.bad > (max(MAX_BAD * total, ALWAYS_LET_BY) if max_bad is None else max_bad * total)

    def check(self, total: int, max_bad: float | None, what: str, advice: str = "") -> None:
        if self.exceeds(total, max_bad):
            limit = MAX_BAD if max_bad is None else max_bad
            raise BadInput(
                f"{self.bad:,} of {total:,} {what} are bad, which is over the limit of {limit * 100:g}%. The first:\n"
                + "".join(f"  {ROW.sub('it', note)}\n" for note in self.bad_notes[:5])
                + f"Fix them, or raise data.max_bad to skip them. {advice}".rstrip()
            )


@dataclass
class Findings:
    """What reading some batches showed about the way in which they were read."""

    doubted: set[str] = field(default_factory=set)
    """The columns that may have been read in the wrong way."""
    signs: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By column and sign, how many cells show it."""
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    """The first such cell."""
    warnings: dict[str, Problem] = field(default_factory=dict)
    """The first of each cause."""
    excluded: set[str] = field(default_factory=set)
    """Those of `data.exclude` that were there."""
    values: dict[str, Counter[str] | None] = field(default_factory=dict)
    """By column of text, as they were spelt. None where there are too many for a category."""
    zones: dict[str, set[tuple[str, int]]] = field(default_factory=dict)
    """By column of times, some zones that its cells name, each with a time at which it did."""

    def merge(self, other: "Findings") -> None:
        self.doubted |= other.doubted
        self.excluded |= other.excluded
        for name, signs in other.signs.items():
            self.signs[name].update(signs)
        for name, sightings in other.zones.items():
            self.zones.setdefault(name, set()).update(sightings)
        for name, counts in other.values.items():
            if (own := self.values.setdefault(name, Counter())) is not None:
                own.update(counts)
                self.values[name] = None if counts is None or len(own) > MAX_CATEGORIES else own
        self.examples = other.examples | self.examples
        self.warnings = other.warnings | self.warnings


@dataclass
class Conversion:
    data: Data
    listings: dict[str, list[SourceFile]]
    """By source address."""
    digest: str
    bucket: Bucket
    scratch: Path
    deployment: Deployment | None
    progress: Progress
    owner: str = ""
    """The execution whose release cancels what this leaves running."""

    @property
    def files(self) -> list[SourceFile]:
        return [file for files in self.files_by_split.values() for file in files]

    @property
    def files_by_split(self) -> dict[Split, list[SourceFile]]:
        if isinstance(source := self.data.source, str):
            return {"train": self.listings[source]}
        given = (split for split in SPLITS if split in source)
        return {split: [replace(file, split=split) for file in self.listings[source[split]]] for split in given}

    @property
    def folder(self) -> str:
        return layout.dataset(self.digest)

    @property
    def source(self) -> str:
        """The source, as messages name it."""
        return without_secrets(self.data.sources()[0])

    def require_training(self, examples: Mapping[Split, int], skipped: Skipped) -> None:
        if not any(examples.values()):
            notes = "".join(f"\n  {note}" for note in skipped.notes[:5])
            raise BadInput(f"{self.source} holds no usable examples. Check data.source and data.kind.{notes}")
        if not examples["train"]:
            raise BadInput(
                f"{self.source}: none of its {sum(examples.values()):,} examples fell into the training split. "
                "Add more that differ from each other, or lower data.split."
            )

    def manifest(self, skipped: Skipped, notes: Sequence[str] = (), **fields: Any) -> Manifest:
        empty = [split for split, share in self.data.split.shares.items() if share and not fields["examples"][split]]
        fix = "Give it files in data.source." if self.data.kind == "tfrecords" else "Add data, or raise its share."
        return Manifest(
            notes=[*notes, *(f"The {split} split is empty. {fix}" for split in empty)],
            digest=self.digest,
            revision=REVISION,
            kind=self.data.kind,
            split=self.data.split,
            skipped=skipped.count,
            skipped_notes=skipped.notes,
            window=fields.pop("window", self.data.window),
            **fields,
        )
