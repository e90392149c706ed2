"""The order of training examples. It follows from the seed and the manifest, so any place in it can be sought.

Each epoch shuffles the shards and takes them in groups. A pool is the next piece of every shard in a group, and
is shuffled in memory. The next pool is read while this one trains.

So that hosts can read apart, the split may be cut into lanes. Each has an order of its own, and an equal part of
every batch. A host reads the lanes behind its own rows, and the batches are the same on any number of hosts.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tpuline.cloud.storage.bucket import in_parallel
from tpuline.job.documents.manifest import Manifest
from tpuline.trainer.input.pieces import Arrays, Piece, Pieces, join

MAX_LANES = 16


@dataclass(frozen=True)
class Limits:
    """They shape the order, so they must not depend on the machine."""

    pool_bytes: int = 256 * 2**20
    cache_bytes: int = 16 * 2**30

    @property
    def piece_bytes(self) -> int:
        return self.pool_bytes // 4

    def of_a_lane(self, lanes: int) -> "Limits":
        return Limits(self.pool_bytes // lanes, self.cache_bytes // lanes)


def count_lanes(manifest: Manifest, batch_size: int) -> int:
    """No more than there are shards, which are fetched whole; and one where lanes would differ in their examples."""
    shards = manifest.shards["train"]
    if manifest.panel or (manifest.target and manifest.column(manifest.target).missing):
        return 1
    most = min(len(shards), manifest.examples["train"] // (20 * (manifest.window or 1)))
    return math.gcd(batch_size, MAX_LANES, 2 ** max(0, most.bit_length() - 1))


@dataclass
class Pool:
    rows: Arrays
    spans: list[tuple[np.ndarray, int]]
    """Each piece's examples, and its last row."""

    @classmethod
    def of(cls, pieces: list[Piece]) -> "Pool":
        ends = itertools.accumulate(map(len, pieces))
        spans = [(piece.examples + end - len(piece), end - 1) for piece, end in zip(pieces, ends, strict=True)]
        return cls(join(piece.rows for piece in pieces), spans)

    def shuffled(self, random: np.random.Generator, stride: int) -> np.ndarray:
        """Windows that do not overlap start at another place each time."""
        moved = [np.minimum(examples + random.integers(stride), last) for examples, last in self.spans]
        return random.permutation(np.concatenate(moved))


def shuffled(pieces: Pieces, limits: Limits, seed: int, start: int, lane: int = 0) -> Iterator[Piece]:
    """A lane's training examples without end, from the one at place `start`."""
    shards = pieces.of("train", lane)
    entropy = seed + (lane << 32)
    first_epoch, skip = divmod(start, sum(sum(pieces.counts(index)) for index in shards))
    whole: Pool | None = None
    for epoch in itertools.count(first_epoch):
        order = np.random.default_rng([entropy, epoch]).permutation(shards).tolist()
        for number, group in enumerate(_groups(pieces, order, limits)):
            counts = [sum(each) for each in itertools.zip_longest(*map(pieces.counts, group), fillvalue=0)]
            first = 0
            while first < len(counts) and skip >= counts[first]:
                skip, first = skip - counts[first], first + 1
            for turn, pool in enumerate([whole] if whole else _pools(pieces, group, range(first, len(counts))), first):
                if len(group) == len(shards) and len(counts) == 1:
                    whole = pool
                random = np.random.default_rng([entropy, epoch, number + 1, turn])
                yield Piece(pool.rows, pool.shuffled(random, pieces.stride)[skip:])
                skip = 0


def _groups(pieces: Pieces, order: list[int], limits: Limits) -> Iterator[list[int]]:
    group: list[int] = []
    memory = disk = 0
    for index in order:
        in_memory, on_disk = pieces.sizes(index)[0] * pieces.row_bytes, pieces.spans[index].shard.bytes
        if group and (memory + in_memory > limits.pool_bytes or disk + on_disk > limits.cache_bytes // 2):
            yield sorted(group)
            group, memory, disk = [], 0, 0
        group.append(index)
        memory, disk = memory + in_memory, disk + on_disk
    yield sorted(group)


def _pools(pieces: Pieces, group: list[int], turns: range) -> Iterator[Pool]:
    streams = [pieces.read(index, turns.start) for index in group if len(pieces.counts(index)) > turns.start]
    for _ in turns:
        yield Pool.of([piece for piece in in_parallel(lambda stream: next(stream, None), streams) if piece])
