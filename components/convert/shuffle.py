"""A seeded shuffle of more rows than memory holds, and the steps that this machine and Beam share.

Each batch is shuffled by itself into a pile. Every shard is then dealt an equal slice of every pile, and
shuffled again. Nothing depends on which worker did what, so the bytes are always the same.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import bytes_of, offsets_of
from tpuline.components.convert.packing import pack, slot_of, unpack
from tpuline.components.convert.records import FEATURE_BYTES
from tpuline.components.convert.shards import PART, SHARD_BYTES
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
    """About how large the records will be."""
    slot: np.dtype = field(default_factory=lambda: slot_of({}))
    """How the rows are packed, which is the same in every batch."""

    def merge(self, other: "Tally") -> None:
        merge_columns(self.statistics, other.statistics)
        self.skipped.merge(other.skipped)
        self.doubted |= other.doubted
        self.examples.update(other.examples)
        self.bytes.update(other.bytes)
        self.slot = other.slot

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
    """Says where the packed rows of one batch lie: split after split, each in random order."""

    place: Place
    offsets: np.ndarray
    bounds: list[int]
    """The rows at which the splits begin and end."""
    phase: float
    """Spreads what is left over in dealing, so that small piles do not all favour one shard."""

    def slice(self, split: Split, index: int, shards: int) -> np.ndarray:
        """The offsets of the rows that one shard is dealt."""
        start, stop = self.bounds[SPLITS.index(split) :][:2]
        low, high = (start + ((stop - start) * at + int(self.phase * shards)) // shards for at in (index, index + 1))
        return self.offsets[low : high + 1]


def pile_up(work: Work, place: Place, batch: object) -> tuple[Pile, np.ndarray, Tally]:
    """A batch's pile, its bytes, and its tally."""
    rows = work.prepare(batch)
    random = np.random.default_rng([work.seed, 0, *place])
    order = random.permutation(len(rows.splits))
    packed = pack(rows.columns, order[rows.splits[order].argsort(kind="stable")])
    ends = np.bincount(rows.splits, minlength=len(SPLITS)).cumsum()
    pile, tally = Pile(place, offsets_of(packed), [0, *ends.tolist()], random.random()), rows.tally
    tally.slot = slot_of(rows.columns)
    names = sum(len(name) + FEATURE_BYTES for name in rows.columns)
    for split in SPLITS:
        offsets = pile.slice(split, 0, 1)
        tally.examples[split] = count = len(offsets) - 1
        tally.bytes[split] = int(offsets[-1] - offsets[0]) + count * names
    return pile, bytes_of(packed), tally


def mix(packed: pa.BinaryArray, slot: np.dtype, seed: int, name: ShardName) -> Iterator[dict[str, pa.Array]]:
    """Shuffles what a shard was dealt, given in the piles' order."""
    order = np.random.default_rng([seed, 1, SPLITS.index(name[0]), name[1]]).permutation(len(packed))
    return (unpack(packed.take(order[start : start + PART]), slot) for start in range(0, len(order), PART))
