"""A seeded shuffle of more records than memory holds, and the steps that this machine and Beam share.

Each batch is shuffled by itself into a pile. Every shard is then dealt an equal slice of every pile, and
shuffled again. Nothing depends on which worker did what, so the bytes are always the same.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.components.convert.records import encode, offsets_of
from tpuline.components.convert.shards import SHARD_BYTES
from tpuline.components.convert.skipped import Skipped
from tpuline.components.convert.statistics import Statistics, merge_columns
from tpuline.job.data import Split
from tpuline.job.manifest import SPLITS, Shard

Place = tuple[int, int]
"""A batch's source, and its number within that source."""
ShardName = tuple[Split, int]


@dataclass
class Tally:
    """All that is known of some batches, short of their records."""

    statistics: dict[str, Statistics] = field(default_factory=dict)
    skipped: Skipped = field(default_factory=Skipped)
    doubted: set[str] = field(default_factory=set)
    """The columns that may have been read in the wrong way."""
    examples: Counter[Split] = field(default_factory=Counter)
    bytes: Counter[Split] = field(default_factory=Counter)

    def merge(self, other: "Tally") -> None:
        merge_columns(self.statistics, other.statistics)
        self.skipped.merge(other.skipped)
        self.doubted |= other.doubted
        self.examples.update(other.examples)
        self.bytes.update(other.bytes)

    def shard_counts(self) -> dict[Split, int]:
        return {split: -(-self.bytes[split] // SHARD_BYTES) for split in SPLITS}


@dataclass
class Rows:
    """One batch, ready to be encoded."""

    columns: Mapping[str, pa.Array]
    splits: np.ndarray
    """Each row's index into SPLITS."""
    tally: Tally


@dataclass(frozen=True)
class Work:
    """What an engine runs. Beam sends it to other machines, so all of it must pickle."""

    sources: Sequence[Any]
    read: Callable[[Any], Iterable[Any]]
    """A source's batches."""
    prepare: Callable[[Any], Rows]
    seed: int

    def batches(self, number: int) -> Iterator[tuple[Place, Any]]:
        return (((number, index), batch) for index, batch in enumerate(self.read(self.sources[number])))


@dataclass
class Shuffled:
    """What an engine returns."""

    tally: Tally
    write: Callable[[], dict[Split, list[Shard]]]
    """Called only once the tally has been accepted."""


@dataclass
class Pile:
    """Says where the records of one batch lie: split after split, each in random order."""

    place: Place
    offsets: np.ndarray
    ends: np.ndarray
    """The row at which each split ends."""
    phase: float
    """Spreads what is left over in dealing, so that small piles do not all favour one shard."""

    def slice(self, split: Split, index: int, shards: int) -> np.ndarray:
        """The offsets of the records that one shard is dealt."""
        start, stop = [*pairwise([0, *self.ends])][SPLITS.index(split)]
        low, high = (start + ((stop - start) * at + int(self.phase * shards)) // shards for at in (index, index + 1))
        return self.offsets[low : high + 1]


def pile_up(work: Work, place: Place, batch: object) -> tuple[Pile, pa.BinaryArray, Tally]:
    rows = work.prepare(batch)
    random = np.random.default_rng([work.seed, 0, *place])
    order = random.permutation(len(rows.splits))
    order = pa.array(order[rows.splits[order].argsort(kind="stable")])
    records = encode({name: values.take(order) for name, values in rows.columns.items()})
    ends = np.bincount(rows.splits, minlength=len(SPLITS)).cumsum()
    pile = Pile(place, offsets_of(records).copy(), ends, random.random())
    for split in SPLITS:
        offsets = pile.slice(split, 0, 1)
        rows.tally.examples[split], rows.tally.bytes[split] = len(offsets) - 1, int(offsets[-1] - offsets[0])
    return pile, records, rows.tally


def mix(records: pa.BinaryArray, seed: int, name: ShardName) -> pa.BinaryArray:
    """Shuffles what a shard was dealt, given in the piles' order."""
    random = np.random.default_rng([seed, 1, SPLITS.index(name[0]), name[1]])
    return records.take(random.permutation(len(records)))
