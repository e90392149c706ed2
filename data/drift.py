"""How new data differs from the data behind the current model. Pure comparisons of two manifests."""

import math
from collections.abc import Iterator

from tpuline.job.manifest import Column, Manifest
from tpuline.job.record import Drift

# A rare value's share hardly varies; without a floor, its first few rows would count as a huge move.
LEAST_SHARE_SPREAD = 0.1


def broken_columns(old: Manifest, new: Manifest) -> list[str]:
    """The columns that the current model uses, and that are lost or hold another type."""
    now = {column.name: _nature(column) for column in new.columns}
    # Newer readers may see codes or dates in the very cells that older ones took for numbers.
    reread = {column.name for column in new.columns if column.special and new.revision > old.revision}
    used = [column for column in old.columns if column.name in {*old.features, *old.targets} - reread]
    return [
        f"column '{column.name}' "
        + (f"held {was} and now holds {now[column.name]}" if column.name in now else "is gone")
        for column in used
        if (was := _nature(column)) != now.get(column.name)
    ]


def measure_drift(old: Manifest, new: Manifest) -> list[Drift]:
    """Each shared column's largest move, the furthest first."""
    before = {column.name: column for column in old.columns}
    drifts = []
    for column in new.columns:
        was = before.get(column.name)
        if was and column.name != new.time and _nature(was) == _nature(column):
            missing = _share_move("missing", was.missing / _size(old), column.missing / _size(new))
            distance, detail = max([missing, *_number_moves(was, column), *_category_moves(was, column)])
            drifts.append(Drift(column=column.name, distance=distance, detail=detail))
    return sorted(drifts, key=lambda drift: -drift.distance)


def _nature(column: Column) -> str:
    # A whole-number column that gains a fraction is still the same column.
    return {"float": "numbers", "integer": "numbers", "time": "dates", "image": "images"}.get(column.type, "text")


def _size(manifest: Manifest) -> int:
    return max(sum(manifest.examples.values()), 1)


def _number_moves(old: Column, new: Column) -> Iterator[tuple[float, str]]:
    if old.type == "time" or old.mean is None or new.mean is None or old.std is None or new.std is None:
        return
    spread = old.std or max(abs(old.mean), 1)
    yield abs(new.mean - old.mean) / spread, f"mean {old.mean:.4g}, now {new.mean:.4g}"
    yield abs(new.std - old.std) / spread, f"standard deviation {old.std:.4g}, now {new.std:.4g}"
    if old.recent is not None and new.recent is not None:
        # A series' newest rows lie outside the training statistics. A season stays near the mean, and a
        # trend near where it was; a change of unit is far from both.
        gap = min(abs(new.recent - old.mean), abs(new.recent - old.recent))
        yield gap / spread, f"newest rows near {old.recent:.4g}, now near {new.recent:.4g}"


def _category_moves(old: Column, new: Column) -> Iterator[tuple[float, str]]:
    was, now = _shares(old), _shares(new)
    for value in was.keys() | now.keys():
        yield _share_move(repr(value), was.get(value, 0), now.get(value, 0))


def _shares(column: Column) -> dict[str, float]:
    total = sum(column.counts) or 1
    return {value: count / total for value, count in zip(column.vocabulary, column.counts, strict=False)}


def _share_move(what: str, old: float, new: float) -> tuple[float, str]:
    spread = max(math.sqrt(old * (1 - old)), LEAST_SHARE_SPREAD)
    return abs(new - old) / spread, f"{what} in {old:.1%} of rows, now {new:.1%}"
