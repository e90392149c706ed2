"""Which sizes to try for a step that does not fit: the largest batch, in few probes, and the micro-batches."""

import math
from collections.abc import Callable

MOST_GROWTH = 64
PATIENCE = 4
"""Misses in a row before the steps down begin to double."""

Probe = tuple[bool, float | None]
"""Whether a size compiles, and the share of memory that it takes, where that is known."""


def higher_accumulates(rows: int, accumulate: int) -> list[int]:
    """The values of `train.accumulate` above this one that cut a replica's rows evenly."""
    return [count for count in range(accumulate + 1, rows + 1) if rows % count == 0]


def largest_size(probe: Callable[[int], Probe], start: int) -> int:
    """A size that compiles while the next does not; 0 if 1 does not.

    Memory is near to linear in the batch, so a line through the probes aims well. A miss can take a thousandth of the
    time of a whole compilation, so the search comes down from above. Padding puts plateaus in the line: those it
    crosses by ever longer steps.
    """
    low, high = 0, None
    shares: dict[int, float | None] = {0: 0.0}
    size, hits, misses = start, 0, 0
    while True:
        fits, shares[size] = probe(size)
        low, high, hits, misses = (size, high, hits + 1, 0) if fits else (low, size, 0, misses + 1)
        if high == low + 1:
            return low
        below = min(shares[low] or 0.0, 1.0)
        if high is None:
            size = round(low * min(max(1.1 / max(below, 1e-9), 1.25**hits), MOST_GROWTH)) + 1
            continue
        above, middle = shares[high] or 0.0, (low + high) // 2
        size = low + math.ceil((high - low) * (1 - below) / (above - below)) if above > 1 else middle
        if hits > 1:
            size = max(size, middle)
        elif misses:
            size = min(size, max(high - 2 ** max(misses - PATIENCE, 0), middle))
        size = min(max(size, low + 1), high - 1)
