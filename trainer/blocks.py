"""Feeds the loop: batches stacked into blocks, of which the next is read while this one trains."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import numpy as np
import tensorflow as tf

from tpuline.trainer.input.order import read_ahead
from tpuline.trainer.input.reader import Feed, Reader
from tpuline.trainer.loop import Loop
from tpuline.trainer.spec import Spec

BLOCK_BYTES = 8 * 2**20
MAX_BATCHES = 1024

Arrays = Sequence[np.ndarray]
Block = list[tf.Tensor]


def capacity(spec: Spec, batch_size: int, batches: int) -> int:
    """How many of so many batches one block holds."""
    batch_bytes = 4 * batch_size * (math.prod(spec.input_shape) + math.prod(spec.target_shape))
    return max(1, min(BLOCK_BYTES // batch_bytes, MAX_BATCHES, batches))


def training_blocks(feed: Feed, size: int, steps: int) -> Generator[Block, None, None]:
    """Enough full blocks for so many steps."""
    return _as_blocks(feed.take(size) for _ in range(0, steps, size))


def validation_batches(examples: int, batch_size: int, replicas: int) -> int:
    whole, left = divmod(examples, batch_size)
    return whole + math.ceil(len(_divisors_adding_to(left, batch_size // replicas)) / replicas)


class Validation:
    """Calling it gives the mean loss over the validation split, each example counted once."""

    def __init__(self, loop: Loop, reader: Reader, batch_size: int) -> None:
        self.loop, self.reader, self.batch_size = loop, reader, batch_size
        self.replicas = loop.strategy.num_replicas_in_sync
        self.batches = validation_batches(reader.examples("validation"), batch_size, self.replicas)
        self.first = next(_as_blocks(itertools.islice(self._arrays(), 1)))

    def compile(self) -> None:
        self.loop.test(self.first, 1)

    def __call__(self, between_blocks: Callable[[], None]) -> float:
        if self.replicas > 1:
            # Each replica has moving averages of its own. Score the first's, which are the ones that are saved.
            for weight in self.loop.model.non_trainable_weights:
                weight.assign(weight.numpy())
        size, sums = self.loop.test_capacity, np.zeros(2)
        blocks = [self.first] if self.batches <= size else _as_blocks(self._arrays())
        for left, block in zip(range(self.batches, 0, -size), blocks, strict=True):
            sums += self.loop.test(block, min(left, size))
            if left > size:
                between_blocks()
        return float(sums[0] / sums[1])

    def _arrays(self) -> Iterator[Arrays]:
        size, padded = self.loop.test_capacity, self.reader.evaluation("validation", self.batch_size)
        batches = (filled for batch in padded for filled in evenly_filled(*batch, self.replicas))
        while group := list(itertools.islice(batches, size)):
            yield [np.stack(arrays) for arrays in zip(*group, *group[:1] * (size - len(group)), strict=True)]


def evenly_filled(x: np.ndarray, y: np.ndarray, weight: np.ndarray, replicas: int) -> Iterator[Arrays]:
    """A padded batch's real rows, as batches in which each replica has some of them, all equally often.

    A replica's mean is then the mean of its real rows, also for a loss that ignores weights or is not finite on zeros.
    Each real row's weights add up to 1.
    """
    size, real = len(weight), np.flatnonzero(weight)
    share = size // replicas
    counts = _divisors_adding_to(len(real), share)
    rows = np.concatenate([np.resize(part, share) for part in np.split(real, np.cumsum(counts)[:-1])])
    weights = np.pad(np.repeat(np.array(counts, np.float32) / share, share), (0, -len(rows) % size))
    rows = np.resize(rows, len(weights))
    for first in range(0, len(rows), size):
        batch = slice(first, first + size)
        yield x[rows[batch]], y[rows[batch]], weights[batch]


def _divisors_adding_to(total: int, share: int) -> list[int]:
    parts: list[int] = []
    while total:
        parts.append(next(part for part in range(min(total, share), 0, -1) if share % part == 0))
        total -= parts[-1]
    return parts


def _as_blocks(source: Iterator[Arrays]) -> Generator[Block, None, None]:
    with closing(read_ahead(source)) as ahead:
        for arrays in ahead:
            yield [tf.constant(array) for array in arrays]
