"""Converts on this machine's cores. Piles wait on disk, and four bytes an example stay in memory."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import binary
from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.shards import by_split, write_shard
from tpuline.components.convert.shuffle import Pile, Place, ShardName, Shuffled, Tally, Work, mix, pile_up
from tpuline.job.data import Split
from tpuline.job.manifest import Shard


def run(conversion: Conversion, work: Work) -> Shuffled:
    def set_aside(placed: tuple[Place, Any]) -> tuple[Pile, Tally]:
        pile, packed, tally = pile_up(work, *placed)
        _file(conversion, pile).write_bytes(packed.data)
        return pile, tally

    piles, total = [], Tally()
    batches = (placed for number in range(len(work.sources)) for placed in work.batches(number))
    for pile, tally in ordered_map(set_aside, batches):
        piles.append(pile)
        total.merge(tally)
        conversion.progress(f"read {total.examples.total():,} examples")
    return Shuffled(total, partial(_write, conversion, work.seed, piles, total))


def _write(conversion: Conversion, seed: int, piles: list[Pile], total: Tally) -> dict[Split, list[Shard]]:
    counts = total.shard_counts()

    def write(name: ShardName) -> tuple[Split, Shard]:
        slices = [pile.slice(*name, counts[name[0]]) for pile in piles]
        offsets = np.concatenate([[0], *map(np.diff, slices)]).cumsum()
        data, start = pa.allocate_buffer(offsets[-1]), 0
        for pile, dealt in zip(piles, slices, strict=True):
            if size := int(dealt[-1] - dealt[0]):
                with _file(conversion, pile).open("rb") as stream:
                    stream.seek(dealt[0])
                    start += stream.readinto(memoryview(data)[start : start + size])
        return name[0], write_shard(
            conversion.bucket, conversion.folder, *name, mix(binary(offsets, data), total.slot, seed, name)
        )

    names = [(split, index) for split, count in counts.items() for index in range(count)]
    written = []
    for done, shard in enumerate(ordered_map(write, names), 1):
        written.append(shard)
        conversion.progress(f"wrote {done} of {len(names)} shards")
    return by_split(written)


def _file(conversion: Conversion, pile: Pile) -> Path:
    return conversion.scratch / "pile-{}-{}".format(*pile.place)
