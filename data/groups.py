"""Finds a column that names groups of rows, such as patients, whose rows share their target.

A model can learn each group by heart, and rows of the same groups then give it a false score. So some groups are kept
whole for the test split, and scored apart.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tpuline.data.columns import KEY_NAME, words_of
from tpuline.data.pitfalls import stand_ins
from tpuline.data.splits import mixed
from tpuline.job.data import ColumnType, Data
from tpuline.job.verdict import Problem

Samples = Sequence[Mapping[str, np.ndarray]]

UNIT_NAME = re.compile(
    r"(?i)\b(patient|subject|participant|person|speaker|author|user|customer|household|animal|unit|device|machine"
    r"|engine|sensor|session|recording|trial|site|group|serial)\b"
)
FEW_GROUPS, FEW_UNITS = 20, 6
"""Fewer values are an ordinary category, unless its name says otherwise."""
FEW_PAIRS = 30
UNLIKE = 0.25
"""Two rows of a group differ in their target by at most this share of what any two rows do."""
REPEATING = 0.25
SMOOTH = 0.4
HELD = 2, 200
"""The fewest and the most of a sample's groups that are held out."""


class Groups(NamedTuple):
    column: str
    last: int | None = None
    """Those whose hash is no higher are held out."""

    def held_out(self, values: pa.Array) -> np.ndarray:
        numbers = stand_ins(values)
        return np.isfinite(numbers) & (_hashes(numbers) <= self.last) if self.last else np.zeros(len(values), bool)


def find_groups(
    data: Data, types: Mapping[str, ColumnType], samples: Samples, rows: int, share: float
) -> Groups | None:
    """`share` is that of the test split, where it is cut from the training rows."""
    if data.key or data.groups == [] or not samples or not rows:
        return None
    sample = {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}
    # Equal rows share a split already. Rows that a column does not tell apart may lie in order of their target.
    _, distinct = np.unique(sum(_hashes(each + place) for place, each in enumerate(sample.values())), return_index=True)
    sample = {name: values[distinct] for name, values in sample.items()}
    apart = {*data.targets, data.weight, data.split.column}
    names = data.groups or [
        name
        for name in sample
        if name not in apart
        and types[name] in ("integer", "category", "text")
        and any(_carries(name, types[name], sample[name], sample[each], types[each], rows) for each in data.targets)
    ]
    if not names:
        return None
    name = min(names, key=lambda name: (not _names_units(name), len(np.unique(sample[name]))))
    hashes = np.unique(_hashes(sample[name][np.isfinite(sample[name])]))
    held = int(np.clip(round(share * len(hashes)), *HELD))
    return Groups(name, int(hashes[held - 1]) if share and len(hashes) > 2 * held else None)


def groups_warning(name: str, held_out: bool) -> Problem:
    why = (
        "Its values repeat across the splits and carry the target, so a model can score well by learning them by heart."
    )
    fix = f"If new data has other values of it, set data.key to [{name}]."
    if held_out:
        why += " All the rows of some values are therefore in the test split, and are scored apart."
        fix += " If it has the same ones, set data.groups to [], which trains on them all."
    return Problem(where=f"column '{name}'", why=why, fix=fix)


def _carries(name: str, kind: str, values: np.ndarray, target: np.ndarray, target_kind: str, rows: int) -> bool:
    known = np.isfinite(values)
    distinct, groups = np.unique(values[known], return_inverse=True)
    pairs = len(groups) - len(distinct)
    if len(distinct) < (FEW_UNITS if _names_units(name) else FEW_GROUPS):
        return False
    if pairs < max(FEW_PAIRS, REPEATING * len(values) * min(1, len(values) / rows)):
        return False
    order = groups.argsort(kind="stable")
    _, truth, counts = np.unique(target[known][order], return_inverse=True, return_counts=True)
    if target_kind in ("category", "text"):
        distances, by_chance = np.diff(truth) != 0, 1 - np.square(counts / len(truth)).sum()
    else:
        ranks = (counts.cumsum() - counts / 2)[truth] / len(truth)
        distances, by_chance = np.square(np.diff(ranks)), 2 * ranks.var()
    within = np.diff(groups[order]) == 0
    # Where neighbouring numbers have alike targets, it is a quantity, and holds for numbers that training lacks.
    quantity = kind == "integer" and not _names_units(name) and distances[~within].mean() < SMOOTH * by_chance
    return bool(by_chance * pairs >= 3 and distances[within].mean() <= UNLIKE * by_chance and not quantity)


def _names_units(name: str) -> bool:
    return bool(KEY_NAME.search(words := words_of(name)) or UNIT_NAME.search(words))


def _hashes(numbers: np.ndarray) -> np.ndarray:
    return mixed((numbers + 0.0).view(np.uint64) + np.uint64(1))
