"""Converts on this machine's cores. Piles wait in one file, and four bytes an example stay in memory."""

import os
from functools import partial
from typing import Any

import numpy as np

from tpuline.components.convert.binary import binary
from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.shards import by_split, write_shard
from tpuline.components.convert.shuffle import Pile, Place, ShardName, Shuffled, Tally, Work, mix, pile_up
from tpuline.job.data import Split
from tpuline.job.manifest import Shard

Stored = list[tuple[int, Pile]]
"""Each pile, after its position in the file."""


def run(conversion: Conversion, work: Work) -> Shuffled:
    def prepare(placed: tuple[Place, Any]) -> tuple[Pile, np.ndarray, Tally]:
        return pile_up(work, *placed)

    piles, total = [], Tally()
    batches = (placed for number in range(len(work.sources)) for placed in work.batches(number))
    with (conversion.scratch / "piles").open("wb") as file:
        for pile, packed, tally in ordered_map(prepare, batches):
            piles.append((file.tell(), pile))
            file.write(packed.data)
            total.merge(tally)
            conversion.progress(f"read {total.examples.total():,} examples")
    return Shuffled(total, partial(_write, conversion, work.seed, piles, total))


def _write(conversion: Conversion, seed: int, piles: Stored, total: Tally) -> dict[Split, list[Shard]]:
    counts = total.shard_counts()

    def write(name: ShardName) -> tuple[Split, Shard] | None:
        slices = [(position, pile.slice(*name, counts[name[0]])) for position, pile in piles]
        offsets = np.concatenate([[0], *(dealt[1:] - dealt[:-1] for _, dealt in slices)]).cumsum()
        if len(offsets) == 1:  # A few huge images can leave a shard with none.
            return None
        data, start = np.empty(offsets[-1], np.uint8), 0
        for position, dealt in slices:
            start += os.preadv(
                file.fileno(), [data[start : start + dealt[-1] - dealt[0]].data], position + int(dealt[0])
            )
        parts = mix(binary(offsets, data), total.slot, seed, name)
        return name[0], write_shard(conversion.bucket, conversion.folder, *name, parts)

    names = [(split, index) for split, count in counts.items() for index in range(count)]
    written = []
    with (conversion.scratch / "piles").open("rb") as file:
        for done, shard in enumerate(ordered_map(write, names), 1):
            written += [shard] if shard else []
            conversion.progress(f"wrote {done} of {len(names)} shards")
    return by_split(written)
