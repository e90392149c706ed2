"""How far a column has moved, for the summary and the report. It stops nothing."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tpuline.data.checks.rows import absent, shown
from tpuline.job.documents.record import Drift

# A rare value's share hardly varies; without a floor, its first few rows would count as a huge move.
LEAST_SHARE_SPREAD = 0.1


def drift_of(name: str, old: np.ndarray, new: np.ndarray) -> Drift:
    """The largest move: of its mean, its spread, its share of missing values, or the share of one category."""
    moves = [_share_move("missing", absent(old).mean(), absent(new).mean())]
    old, new = old[~absent(old)], new[~absent(new)]
    if len(old) and len(new):
        moves += (_category_moves if old.dtype == object else _number_moves)(old, new)
    distance, detail = max(moves)
    return Drift(column=name, distance=distance, detail=detail)


def _number_moves(old: np.ndarray, new: np.ndarray) -> Iterator[tuple[float, str]]:
    spread = old.std() or max(abs(old.mean()), 1)
    for what, was, now in ("mean", old.mean(), new.mean()), ("standard deviation", old.std(), new.std()):
        yield abs(now - was) / spread, f"{what} {was:.4g}, now {now:.4g}"


def _category_moves(old: np.ndarray, new: np.ndarray) -> Iterator[tuple[float, str]]:
    was, now = Counter(old.tolist()), Counter(new.tolist())
    for value in dict(was.most_common(100)) | dict(now.most_common(100)):
        yield _share_move(shown(value), was[value] / len(old), now[value] / len(new))


def _share_move(what: str, old: float, new: float) -> tuple[float, str]:
    spread = max(math.sqrt(old * (1 - old)), LEAST_SHARE_SPREAD)
    return abs(new - old) / spread, f"{what} in {old:.1%} of rows, now {new:.1%}"
