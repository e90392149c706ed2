"""Finds, in the samples of two datasets, the rows that are new and those that are gone."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tpuline.data.checks.rows import FEW
from tpuline.data.checks.sample import IDENTITY, TIME, Sample

STRAY_TIMES, STRAY_GAP = 3, 10
"""So many last times, after a gap of so many usual steps, may be typing errors."""


@dataclass
class Match:
    gone: np.ndarray
    """Of the old rows."""
    fresh: np.ndarray
    """Of the new ones."""


@dataclass
class Continued:
    """A series that both datasets have."""

    history: np.ndarray
    fresh: np.ndarray
    """Both are rows' numbers, in order."""
    ends: tuple[float, float]
    """Its last time then, and now."""


def match_rows(old: Sample, new: Sample, columns: list[str], features: list[str], keyed: bool) -> Match:
    """A row that keeps its key, or else its features, was only edited, as when its label comes late."""
    contents = old.hashes(columns), new.hashes(columns)
    gone, fresh = _unmatched(*contents), _unmatched(*contents[::-1])
    if keyed:
        keys = old[IDENTITY], new[IDENTITY]
        # Where most unchanged rows have another key, it only numbers the rows of each export.
        if 2 * np.isin(keys[1] ^ contents[1], keys[0] ^ contents[0]).sum() >= np.count_nonzero(~fresh):
            return Match(_unmatched(*keys), _unmatched(*keys[::-1]))
    # Rows whose blanks or zeros were mended are no fair sample of new ones.
    left = old.only(gone)
    if naming := [name for name in features if len(left) < FEW or len(np.unique(left.hashes([name]))) > 1]:
        was, now = left.hashes(naming), new.only(fresh).hashes(naming)
        gone[gone], fresh[fresh] = _unmatched(was, now), _unmatched(now, was)
    return Match(gone, fresh)


def _unmatched(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each of the others matches one row at most, so a third copy of what was there twice is unmatched."""
    order, others = hashes.argsort(kind="stable"), np.sort(others)
    ranked = hashes[order]
    copy = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
    unmatched = np.empty(len(hashes), bool)
    unmatched[order] = copy >= np.searchsorted(others, ranked, "right") - np.searchsorted(others, ranked)
    return unmatched


def match_series(old: Sample, new: Sample) -> tuple[Match, list[Continued]]:
    """By series and time."""
    before, after, was_at, now_at = _series(old), _series(new), old[TIME], new[TIME]
    match, found = Match(np.ones(len(old), bool), np.ones(len(new), bool)), []
    for past, present in ((before[name], after[name]) for name in after if name in before):
        was, now = was_at[past], now_at[present]
        match.gone[past], match.fresh[present] = ~np.isin(was, now), ~np.isin(now, was)
        ends = _end(was), _end(now)
        found.append(Continued(past[was <= ends[0]], present[match.fresh[present] & (now > ends[0])], ends))
    return match, found


def _series(sample: Sample) -> dict[int, np.ndarray]:
    names = sample[IDENTITY]
    bounds = [0, *(np.flatnonzero(np.diff(names)) + 1).tolist(), len(names)]
    return {int(names[start]): np.arange(start, end) for start, end in pairwise(bounds)}


def _end(times: np.ndarray) -> float:
    steps = np.diff(times)
    if len(steps) > STRAY_GAP and len(strays := np.flatnonzero(steps[-STRAY_TIMES:] > STRAY_GAP * np.median(steps))):
        return float(times[strays[0] - STRAY_TIMES - 1])
    return float(times[-1])
