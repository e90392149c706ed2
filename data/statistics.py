"""Column statistics that are taken a batch at a time, and merged in order."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import numbers_of
from tpuline.data.categories import MAX_CATEGORIES
from tpuline.data.splits import mixed

MAX_IDS = 2_000_000
SENTINEL = re.compile(
    r"-[19]|-?9{2,}(\.9+)?|9{2,}[78]|-(77+|88+|[1-9]00+)|-?(3276[78]|214748364[78])|65535|.*e\+[23]\d"
)
"""Numbers that instruments and surveys write for a missing value."""
PHRASE = re.compile(r"\w\W*\s\W*\w+\W*\s\W*\w|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{5}")
"""Three words, or a run of a script that has no spaces."""
PROBE = 256
SAMPLED_VALUES = 2048


@dataclass
class Statistics:
    """Of one column's training rows. `present`, and the signs of sentinels and counters, take in every split."""

    present: int = 0
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared distances from the mean."""
    min: float = math.inf
    max: float = -math.inf
    counts: Counter[str] | None = field(default_factory=Counter)
    """None past `most` values. A value that only other splits hold counts zero."""
    most: int = MAX_IDS
    distinct: list[float] = field(default_factory=list)
    """A sample of the distinct numbers, where one was asked for."""
    sentinels: Counter[float] = field(default_factory=Counter)
    """Extremes that look like a mark for a missing value."""
    ordinary: tuple[float, float] = (math.inf, -math.inf)
    """The range of the other numbers."""
    neighbours: Counter[str] = field(default_factory=Counter)
    """Among the first whole numbers of each batch: the "pairs", the "steps" of one, and the "repeats". Among its
    first distinct texts: the "values", and the "phrases"."""

    @classmethod
    def of(
        cls,
        values: pa.Array,
        training: np.ndarray,
        *,
        counted: bool = False,
        most: int = MAX_CATEGORIES,
        sampled: bool = False,
    ) -> "Statistics":
        """Text comes dictionary-encoded. With `counted`, whole numbers are also counted, as categories are."""
        if counted and pa.types.is_integer(values.type):
            counts = cls.of(values.cast(pa.string()).dictionary_encode(), training, most=most).counts
            return replace(cls.of(values, training, sampled=sampled), counts=counts, most=most)
        present = len(values) - values.null_count
        valid = values.is_valid().to_numpy(False) if values.null_count else slice(None)
        chosen = training & valid if values.null_count else training
        if pa.types.is_dictionary(values.type):
            indices = numbers_of(values.indices)
            seen = np.flatnonzero(np.bincount(indices[valid]))
            probed = [value[:PROBE] for value in values.dictionary.take(seen[:PROBE]).to_pylist()]
            signs = Counter(values=len(probed), phrases=sum(map(bool, map(PHRASE.search, probed))))
            if len(seen) > most:
                return cls(present, int(chosen.sum()), counts=None, neighbours=signs)
            found = np.bincount(indices[chosen], minlength=len(values.dictionary))[seen]
            pairs = zip(values.dictionary.take(seen).to_pylist(), found.tolist(), strict=True)
            return cls(present, int(found.sum()), counts=Counter(dict(pairs)), most=most, neighbours=signs)
        if pa.types.is_binary(values.type):
            return cls(present, int(chosen.sum()))
        numbers = numbers_of(values)
        trained = numbers.compress(chosen, axis=0).astype(np.float64, copy=False)
        result = cls(present)
        if len(trained):
            mean = float(trained.mean())
            squares = float(np.square(trained - mean).sum())
            result = cls(present, trained.size, mean, squares, float(trained.min()), float(trained.max()))
            result.distinct = _sample(trained) if sampled else []
        if present and not pa.types.is_timestamp(values.type):
            result._look_for_signs(numbers[valid].ravel())
        return result

    def _look_for_signs(self, numbers: np.ndarray) -> None:
        if numbers.dtype.kind == "i":
            first = numbers[:PROBE]
            steps, repeats = np.count_nonzero(abs(np.diff(first)) == 1), len(first) - len(set(first.tolist()))
            self.neighbours.update(pairs=len(first) - 1, steps=int(steps), repeats=repeats)
        while len(numbers):
            ends = float(numbers.min()), float(numbers.max())
            marks = [end for end in ends if SENTINEL.fullmatch(_spelled(end))]
            if not marks or len(self.sentinels) > 3:
                self.ordinary = ends
                return
            others = numbers.astype(np.float64, copy=False) != marks[0]
            self.sentinels[float(_spelled(marks[0]))] += len(numbers) - int(np.count_nonzero(others))
            numbers = numbers[others]

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count)

    def merge(self, other: "Statistics") -> None:
        self.present += other.present
        self.sentinels.update(other.sentinels)
        self.neighbours.update(other.neighbours)
        self.ordinary = min(self.ordinary[0], other.ordinary[0]), max(self.ordinary[1], other.ordinary[1])
        if other.count:
            total, distance = self.count + other.count, other.mean - self.mean
            self.squares += other.squares + distance**2 * self.count * other.count / total
            self.mean += distance * (other.count / total)
            self.count, self.min, self.max = total, min(self.min, other.min), max(self.max, other.max)
        if self.counts is not None and other.counts is not None:
            self.counts.update(other.counts)
        self.most = min(self.most, other.most)
        if other.counts is None or len(self.counts or ()) > self.most:
            self.counts = None
        if other.distinct:
            self.distinct = _sample(np.array(self.distinct + other.distinct))


def _sample(numbers: np.ndarray) -> list[float]:
    """The distinct numbers with the lowest hashes, which are the same however the rows were batched."""
    distinct = np.unique(numbers + 0.0)
    return distinct[mixed(distinct.view(np.uint64).copy()).argsort()[:SAMPLED_VALUES]].tolist()


def _spelled(number: float) -> str:
    """As it was written, though it may have passed through 32 bits."""
    return f"{number:.10g}" if number.is_integer() else f"{number:.7g}"


def merge_columns(total: dict[str, Statistics], part: Mapping[str, Statistics]) -> None:
    for name, statistics in part.items():
        total.setdefault(name, Statistics()).merge(statistics)
