"""Finds the largest batch with few compilations."""

from collections.abc import Callable

MOST_GROWTH = 64

Probe = tuple[bool, float | None]
"""Whether a size compiles, and the share of memory that it takes, where that is known."""


def largest_size(probe: Callable[[int], Probe], start: int) -> int:
    """A size that compiles while the next does not; 0 if 1 does not.

    Memory is near to linear in the batch, so a line through the probes aims well. Padding and rematerialisation put
    steps and plateaus in it, so a guess that did not halve the range is followed by one that does.
    """
    low, high = 0, None
    shares: dict[int, float | None] = {0: 0.0}
    size, aimed = start, False
    while True:
        width = high and high - low
        fits, shares[size] = probe(size)
        low, high = (size, high) if fits else (low, size)
        if high == low + 1:
            return low
        below = min(shares[low] or 0.0, 1.0)
        if high is None:
            size = round(low * min(max(1.1 / max(below, 1e-9), 1.25), MOST_GROWTH)) + 1
            continue
        above = shares[high]
        aimed = above is not None and above > 1 and not (aimed and width and 2 * (high - low) > width)
        share = (1 - below) / (above - below) if aimed and above else 0.5
        size = min(max(low + round((high - low) * share), low + 1), high - 1)
