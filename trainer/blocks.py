"""Feeds the loop: batches stacked into blocks, of which the next is read while this one trains."""

import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tpuline.trainer.input.reader import Reader
from tpuline.trainer.loop import Loop
from tpuline.trainer.spec import Spec

BLOCK_BYTES = 8 * 2**20
MAX_BATCHES = 1024

Block = list[tf.Tensor]


def capacity(spec: Spec, batch_size: int, batches: int) -> int:
    """How many of so many batches one block holds."""
    batch_bytes = 4 * batch_size * (math.prod(spec.input_shape) + math.prod(spec.target_shape))
    return max(1, min(BLOCK_BYTES // batch_bytes, MAX_BATCHES, batches))


def training_blocks(feed: Any, size: int, steps: int) -> Iterator[Block]:
    """Enough full blocks for so many steps."""
    with ThreadPoolExecutor(1) as reading:
        ahead = reading.submit(feed.take, size)
        for left in range(steps, 0, -size):
            arrays = ahead.result()
            if left > size:
                ahead = reading.submit(feed.take, size)
            yield [tf.constant(array) for array in arrays]


class Validation:
    """Calling it gives the mean loss over the validation split, each example counted once."""

    def __init__(self, loop: Loop, reader: Reader, batch_size: int) -> None:
        self.loop = loop
        self.reader = reader
        self.batch_size = batch_size
        fits = reader.examples("validation") <= loop.test_capacity * batch_size
        self.kept = list(self._blocks()) if fits else None

    def compile(self) -> None:
        block, _ = next(iter(self.kept or self._blocks()))
        self.loop.test(block, 1)

    def __call__(self, between_blocks: Callable[[], None]) -> float:
        if self.loop.strategy.num_replicas_in_sync > 1:
            # Each replica has moving averages of its own. Score the first's, which are the ones that are saved.
            for weight in self.loop.model.non_trainable_weights:
                weight.assign(weight.numpy())
        sums = np.zeros(2)
        for index, (block, count) in enumerate(self.kept or self._blocks()):
            if index:
                between_blocks()
            sums += self.loop.test(block, count)
        return float(sums[0] / sums[1])

    def _blocks(self) -> Iterator[tuple[Block, int]]:
        size = self.loop.test_capacity
        batches = itertools.starmap(_repeat_real_rows, self.reader.evaluation("validation", self.batch_size))
        while group := list(itertools.islice(batches, size)):
            filled = group + group[:1] * (size - len(group))
            yield [tf.constant(np.stack(arrays)) for arrays in zip(*filled, strict=True)], len(group)


def _repeat_real_rows(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pads with real rows, for a loss that is not finite on zeros or that ignores weights."""
    rows = np.resize(np.flatnonzero(weight), len(weight))
    return x[rows], y[rows], weight.astype(np.float32)
