"""Feeds the engine: batches stacked into blocks, of which the next wait on the devices while this one is used."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from tpuline.models.spec import Spec
from tpuline.trainer.engine import Block, Engine
from tpuline.trainer.input.read_ahead import read_ahead

BLOCK_BYTES = 8 * 2**20
FEW_BATCHES, MAX_BATCHES = 4, 1024
"""For the sake of a few batches, as of images, a block may be so many times larger. Each call has its cost."""
BLOCKS_AHEAD = 2
"""One is decoded while the other is stacked and sent, which takes a single core."""


def capacity(spec: Spec, batch_size: int, batches: int) -> int:
    """How many of so many batches one block holds."""
    fitting = BLOCK_BYTES / (batch_size * spec.sent_bytes)
    return max(1, int(min(max(fitting, FEW_BATCHES * min(fitting, 1)), MAX_BATCHES, batches)))


class Prefetch:
    """Makes blocks in other threads, and counts how long the devices have had to wait for them."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.waited = engine, 0.0

    def __call__(
        self, source: Iterator[Any], finish: Callable[[Any], Sequence[Any]] = lambda arrays: arrays
    ) -> Generator[Block, None, None]:
        """The source is read in order. `finish`, which gives a block's arrays, runs for several at once."""
        with closing(read_ahead(source, lambda item: self.engine.place(finish(item)), BLOCKS_AHEAD)) as blocks:
            asked = time.monotonic()
            for block in blocks:
                self.waited += time.monotonic() - asked
                yield block
                asked = time.monotonic()
