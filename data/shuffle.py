"""A seeded shuffle of more rows than memory holds, and the steps that this machine and Beam share.

Each batch is shuffled by itself into a pile. Every shard is then dealt an equal slice of every pile, and
shuffled again. Nothing depends on which worker did what, so the bytes are always the same.

Rows are shuffled packed, at a third of their records' size: a slot of fixed width, with a row's numbers and
the lengths of its texts, and then those texts.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import (
    absent,
    array_of,
    binary,
    bytes_of,
    fixed,
    joined,
    lengths_of,
    numbers_of,
    offsets_of,
    texts_of,
)
from tpuline.data.conversion import Findings, Skipped
from tpuline.data.keys import Keys
from tpuline.data.pitfalls import sample_of
from tpuline.data.statistics import Statistics, merge_columns
from tpuline.data.tfrecord.records import FEATURE_BYTES, PART, PART_BYTES, SHARD_BYTES
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS, Shard

BatchId = tuple[int, int]
"""The number of a batch's input, and its number within that input."""
ShardName = tuple[Split, int]
FLOAT, INTEGER, TEXT_LENGTH = np.dtype("<f4"), np.dtype("<i8"), np.dtype("<u4")
MAX_SAMPLES = 32


@dataclass
class Tally:
    """All that is known of some batches, short of their records."""

    statistics: dict[str, Statistics] = field(default_factory=dict)
    skipped: Skipped = field(default_factory=Skipped)
    findings: Findings = field(default_factory=Findings)
    samples: list[dict[str, np.ndarray]] = field(default_factory=list)
    """Some rows of some batches, by column."""
    keys: Keys = field(default_factory=Keys)
    pictures: list[np.ndarray] = field(default_factory=list)
    """What tells one image from another, batch by batch."""
    spans: list[tuple[float, float, str]] = field(default_factory=list)
    """Of each image of floats or signed numbers: its lowest, its highest, and its name."""
    examples: Counter[Split] = field(default_factory=Counter)
    bytes: Counter[Split] = field(default_factory=Counter)
    """About how large the records will be."""
    slot: np.dtype = field(default_factory=lambda: slot_of({}))
    """How the rows are packed, which is the same in every batch."""

    def merge(self, other: "Tally") -> None:
        merge_columns(self.statistics, other.statistics)
        self.skipped.merge(other.skipped)
        self.findings.merge(other.findings)
        self.samples += other.samples[: MAX_SAMPLES - len(self.samples)]
        self.keys.merge(other.keys)
        self.pictures += other.pictures
        self.spans += other.spans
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
    sampled: Mapping[str, pa.Array] | None = None
    """The columns of which the tally may get some rows."""


@dataclass(frozen=True)
class BatchSource:
    """The batches that an engine shuffles. Beam sends it to other machines, so all of it must pickle."""

    inputs: Sequence[Any]
    read: Callable[[Any], Iterable[Any]]
    """An input's batches."""
    prepare: Callable[[Any], Rows]
    seed: int

    def batches(self, number: int) -> Iterator[tuple[BatchId, Any]]:
        return (((number, index), batch) for index, batch in enumerate(self.read(self.inputs[number])))


@dataclass
class Shuffled:
    """What an engine returns."""

    tally: Tally
    write: Callable[[], dict[Split, list[Shard]]]
    """Called only once the tally has been accepted."""


@dataclass
class Pile:
    """Says where the packed rows of one batch lie: split after split, each in random order."""

    place: BatchId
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


def pile_up(source: BatchSource, place: BatchId, batch: object) -> tuple[Pile, np.ndarray, Tally]:
    """A batch's pile, its bytes, and its tally."""
    rows = source.prepare(batch)
    random = np.random.default_rng([source.seed, 0, *place])
    order = random.permutation(len(rows.splits))
    packed = pack(rows.columns, order[rows.splits[order].argsort(kind="stable")])
    ends = np.bincount(rows.splits, minlength=len(SPLITS)).cumsum()
    pile, tally = Pile(place, offsets_of(packed), [0, *ends.tolist()], random.random()), rows.tally
    tally.slot = slot_of(rows.columns)
    # Ever fewer batches are sampled (0 to 4, 6, 8, 12, 16...), since Beam gathers all tallies in one place.
    if rows.sampled and all(len(f"{number:b}".rstrip("0")) <= 2 for number in place):
        tally.samples = [sample_of(rows.sampled)]
    names = sum(len(name) + FEATURE_BYTES for name in rows.columns)
    for split in SPLITS:
        offsets = pile.slice(split, 0, 1)
        tally.examples[split] = count = len(offsets) - 1
        tally.bytes[split] = int(offsets[-1] - offsets[0]) + count * names
    return pile, bytes_of(packed), tally


def mix(packed: pa.BinaryArray, slot: np.dtype, seed: int, name: ShardName) -> Iterator[dict[str, pa.Array]]:
    """Shuffles what a shard was dealt, given in the piles' order."""
    order = np.random.default_rng([seed, 1, SPLITS.index(name[0]), name[1]]).permutation(len(packed))
    # Each column costs some calls a part, so a wide table's parts are larger.
    step = min(PART, 1 + PART_BYTES * (1 + len(slot.names or ()) // 16) * len(packed) // max(packed.nbytes, 1))
    return (unpack(packed.take(order[start : start + step]), slot) for start in range(0, len(order), step))


def slot_of(columns: Mapping[str, pa.Array]) -> np.dtype:
    return np.dtype([(name, [("value", _stored(values.type)), ("missing", bool)]) for name, values in columns.items()])


def pack(columns: Mapping[str, pa.Array], order: np.ndarray) -> pa.BinaryArray:
    """The rows in the given order."""
    slots, pieces = np.zeros(len(order), slot_of(columns)), []
    for name, values in columns.items():
        if _stored(values.type) == TEXT_LENGTH:
            texts, chosen = texts_of(values)
            slots[name]["value"] = lengths_of((texts, chosen))
            pieces.append((texts, chosen.take(order)))
        else:
            slots[name]["value"] = numbers_of(values)
        if values.null_count:
            slots[name]["missing"] = absent(values)
    return joined([(fixed(slots), order), *pieces])


def unpack(rows: pa.BinaryArray, slot: np.dtype) -> dict[str, pa.Array]:
    data, starts = bytes_of(rows), offsets_of(rows)[:-1] - offsets_of(rows)[0]
    slots = bytes_of(_cut(data, starts, starts + slot.itemsize)).view(slot)
    ends, columns = starts + slot.itemsize, {}
    for name in slot.names or ():
        values, missing = slots[name]["value"].copy(), slots[name]["missing"].copy()
        mask = missing if missing.any() else None
        if values.dtype == TEXT_LENGTH:
            starts, ends = ends, ends + values.view(np.int32)
            columns[name] = _cut(data, starts, ends, mask)
        else:
            columns[name] = array_of(values, mask)
    return columns


def _stored(kind: pa.DataType) -> np.dtype:
    if pa.types.is_floating(kind):
        return FLOAT
    if pa.types.is_fixed_size_list(kind):
        return np.dtype((FLOAT, (kind.list_size,)))
    return INTEGER if pa.types.is_integer(kind) or pa.types.is_timestamp(kind) else TEXT_LENGTH


def _cut(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, missing: np.ndarray | None = None) -> pa.BinaryArray:
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[::2], offsets[1::2] = starts, ends
    return binary(offsets, data).take(pa.array(np.arange(0, len(offsets), 2, dtype=np.int32), mask=missing))
