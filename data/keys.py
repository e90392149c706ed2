"""Counts the keys that repeat, a batch at a time and in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tpuline.job.problem import Problem

MAX_HELD = 2**22


@dataclass
class Keys:
    parts: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Keys' hashes, and how often each occurs."""
    stride: int = 1
    """Past MAX_HELD, only the hashes that this divides are counted."""

    @classmethod
    def of(cls, hashes: np.ndarray) -> "Keys":
        return cls([np.unique(hashes, return_counts=True)])

    def merge(self, other: "Keys") -> None:
        self.parts, self.stride = self.parts + other.parts, max(self.stride, other.stride)
        if sum(len(hashes) for hashes, _ in self.parts) > MAX_HELD:
            while len(self._counts()) > MAX_HELD // 2:
                self.stride *= 2

    @property
    def repeated_rows(self) -> int:
        return int((self._counts() - 1).sum()) * self.stride if self.parts else 0

    def warnings(self) -> Iterator[Problem]:
        if self.repeated_rows:
            counts, about = self._counts(), "About " * (self.stride > 1)
            keys, rows, every = (
                int(each) * self.stride for each in ((counts > 1).sum(), counts[counts > 1].sum(), len(counts))
            )
            why = f"{about}{keys:,} of its {every:,} keys repeat, in {rows:,} rows. The rows of one key share a split."
            yield Problem(where="data.key", why=why, fix="Unless it names groups, remove the copies from the source.")

    def _counts(self) -> np.ndarray:
        hashes, counts = map(np.concatenate, zip(*self.parts, strict=True))
        counted = hashes % self.stride == 0
        distinct, places = np.unique(hashes[counted], return_inverse=True)
        self.parts = [(distinct, np.bincount(places, counts[counted]).astype(np.int64))]
        return self.parts[0][1]
