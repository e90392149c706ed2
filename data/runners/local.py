"""Converts on this machine's cores. Piles wait in one file, and four bytes an example stay in memory."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tpuline.data.arrays import binary
from tpuline.data.conversion import Conversion
from tpuline.data.parallel import ordered_map
from tpuline.data.runners import ON_VERTEX
from tpuline.data.shuffle import BatchId, BatchSource, Pile, ShardName, Shuffled, Tally, mix, pile_up
from tpuline.data.tfrecord.records import by_split, write_shard
from tpuline.job.data import Split
from tpuline.job.documents.manifest import Shard
from tpuline.job.errors import TpulineError

SAMPLE_BYTES = 2**30
Stored = list[tuple[int, Pile]]
"""Each pile, after its position in the file."""


def run(conversion: Conversion, source: BatchSource) -> Shuffled:
    def prepare(placed: tuple[BatchId, Any]) -> tuple[Pile, np.ndarray, Tally]:
        return pile_up(source, *placed)

    piles, total = [], Tally()
    sizes = np.cumsum([getattr(each, "size", 1) for each in source.inputs])
    shares = sizes / max(sizes[-1], 1)
    batches = (placed for number in range(len(source.inputs)) for placed in source.batches(number))
    with (conversion.scratch / "piles").open("wb") as file:
        for pile, packed, tally in ordered_map(prepare, batches):
            piles.append((file.tell(), pile))
            file.write(packed.data)
            total.merge(tally)
            _check_room(conversion.scratch, file.tell(), shares[pile.place[0]])
            conversion.progress(f"read {total.examples.total():,} examples")
    return Shuffled(total, partial(_write, conversion, source.seed, piles, total))


def _check_room(scratch: Path, written: int, share: float) -> None:
    """Stop early where the piles of at most this share of the source show that the whole will be far too large."""
    if written > SAMPLE_BYTES and written / share > 2 * (room := written + shutil.disk_usage(scratch).free):
        needs = f"about {written / share / 1e9:,.0f} GB of disk, and has {room / 1e9:,.0f}"
        raise TpulineError(f"The conversion needs {needs}. Point TMPDIR at a larger disk. {ON_VERTEX}")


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
