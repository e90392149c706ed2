"""Column statistics that are taken a batch at a time, and merged in order."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import numbers_of

MAX_CATEGORIES = 10_000


@dataclass
class Statistics:
    """Of one column's training rows. `present` alone counts every split."""

    present: int = 0
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared distances from the mean."""
    min: float = math.inf
    max: float = -math.inf
    counts: Counter[str] | None = field(default_factory=Counter)
    """None past MAX_CATEGORIES. A value that only other splits hold counts zero."""

    @classmethod
    def of(cls, values: pa.Array, training: np.ndarray, *, counted: bool = False) -> "Statistics":
        """Text comes dictionary-encoded. With `counted`, whole numbers are also counted, as categories are."""
        if counted and pa.types.is_integer(values.type):
            counts = cls.of(values.cast(pa.string()).dictionary_encode(), training).counts
            return replace(cls.of(values, training), counts=counts)
        present = len(values) - values.null_count
        valid = values.is_valid().to_numpy(False) if values.null_count else slice(None)
        chosen = training & valid if values.null_count else training
        if pa.types.is_dictionary(values.type):
            indices = numbers_of(values.indices)
            seen = np.flatnonzero(np.bincount(indices[valid]))
            if len(seen) > MAX_CATEGORIES:
                return cls(present, int(chosen.sum()), counts=None)
            found = np.bincount(indices[chosen], minlength=len(values.dictionary))[seen]
            pairs = zip(values.dictionary.take(seen).to_pylist(), found.tolist(), strict=True)
            return cls(present, int(found.sum()), counts=Counter(dict(pairs)))
        if pa.types.is_binary(values.type):
            return cls(present, int(chosen.sum()))
        numbers = numbers_of(values).compress(chosen).astype(np.float64, copy=False)
        if not len(numbers):
            return cls(present)
        mean = float(numbers.mean())
        squares = float(np.square(numbers - mean).sum())
        return cls(present, len(numbers), mean, squares, float(numbers.min()), float(numbers.max()))

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count)

    def merge(self, other: "Statistics") -> None:
        self.present += other.present
        if other.count:
            total, distance = self.count + other.count, other.mean - self.mean
            self.squares += other.squares + distance**2 * self.count * other.count / total
            self.mean += distance * (other.count / total)
            self.count, self.min, self.max = total, min(self.min, other.min), max(self.max, other.max)
        if self.counts is not None and other.counts is not None:
            self.counts.update(other.counts)
        if other.counts is None or len(self.counts or ()) > MAX_CATEGORIES:
            self.counts = None


def merge_columns(total: dict[str, Statistics], part: Mapping[str, Statistics]) -> None:
    for name, statistics in part.items():
        total.setdefault(name, Statistics()).merge(statistics)
