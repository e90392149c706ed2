"""The mean loss over a split, with each example counted once, whatever the batch and the number of replicas."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from tpuline.job.data import Split
from tpuline.trainer.blocks import Prefetch
from tpuline.trainer.engine import Engine, Share, Sizes
from tpuline.trainer.input.reader import Reader


def validation_batches(examples: int, batch_size: int, replicas: int, hosts: int = 1) -> int:
    """As many as the host that needs most."""

    def needed(count: int) -> int:
        whole, left = divmod(count, batch_size // hosts)
        return whole + math.ceil(len(_divisors_adding_to(left, batch_size // replicas)) / (replicas // hosts))

    return max(needed(len(Share(host, hosts).of(examples))) for host in range(hosts))


class Validation:
    """Calling it gives the mean loss over a split, or over its first `count` examples, each counted once."""

    def __init__(
        self,
        engine: Engine,
        reader: Reader,
        sizes: Sizes,
        prefetch: Prefetch,
        split: Split = "validation",
        count: int | None = None,
    ) -> None:
        self.engine, self.reader, self.sizes, self.prefetch = engine, reader, sizes, prefetch
        self.split, self.count = split, count or reader.examples(split)
        self.batches = validation_batches(self.count, sizes.batch, engine.replicas, engine.share.hosts)
        self.first = engine.place(next(self._arrays()))
        engine.test(self.first, 1)  # Compiles it.

    def __call__(self, between_blocks: Callable[[], None]) -> float:
        return self.losses(between_blocks)[0]

    def losses(self, between_blocks: Callable[[], None]) -> list[float]:
        """The model's own and then, where the engine takes it, the task's."""
        size, sums = self.sizes.test_block, np.zeros(1)
        blocks = [self.first] if self.batches <= size else self.prefetch(self._arrays())
        for left, block in zip(range(self.batches, 0, -size), blocks, strict=True):
            sums = sums + self.engine.test(block, min(left, size))
            if left > size:
                between_blocks()
        return (np.delete(sums, 1) / sums[1]).tolist()

    def _arrays(self) -> Iterator[Sequence[Any]]:
        size, batches = self.sizes.test_block, self._batches()
        for _ in range(0, self.batches, size):
            yield keras.tree.map_structure(lambda *arrays: np.stack(arrays), *itertools.islice(batches, size))

    def _batches(self) -> Iterator[Sequence[Any]]:
        """This host's, and then weightless ones without end."""
        share, reader = self.engine.share, self.reader
        own, rows = share.of(self.count), self.sizes.batch // share.hosts
        # A host with no example of its own borrows one.
        for x, y, weight in reader.evaluation(self.split, rows, own or range(1)):
            for batch in evenly_filled(x, y, weight, self.engine.replicas // share.hosts):
                if own:
                    yield batch
        yield from itertools.repeat((*batch[:2], 0 * batch[2]))


def evenly_filled(x: Any, y: Any, weight: np.ndarray, replicas: int) -> Iterator[Sequence[Any]]:
    """A padded batch's real rows, as batches in which each replica has some of them, all equally often.

    A replica's mean is then the mean of its real rows, also for a loss that ignores weights or is not finite on zeros.
    Each real row's weights add up to 1.
    """
    if weight.all():
        yield x, y, weight
        return
    size, real = len(weight), np.flatnonzero(weight)
    share = size // replicas
    counts = _divisors_adding_to(len(real), share)
    rows = np.concatenate([np.resize(part, share) for part in np.split(real, np.cumsum(counts)[:-1])])
    weights = np.pad(np.repeat(np.array(counts, np.float32) / share, share), (0, -len(rows) % size))
    for chosen, part in zip(np.resize(rows, len(weights)).reshape(-1, size), weights.reshape(-1, size), strict=True):
        yield *keras.tree.map_structure(lambda array, chosen=chosen: array[chosen], (x, y)), part


def _divisors_adding_to(total: int, share: int) -> list[int]:
    parts: list[int] = []
    while total:
        parts.append(next(part for part in range(min(total, share), 0, -1) if share % part == 0))
        total -= parts[-1]
    return parts
