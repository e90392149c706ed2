"""Finds a column that names groups of rows, such as patients, whose rows share their target.

A model can learn each group by heart, and rows of the same groups then give it a false score. So some groups may be
kept whole for the test split, and scored apart.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tpuline.data.columns import KEY_NAME, words_of
from tpuline.data.pitfalls import stand_ins
from tpuline.data.splits import mixed
from tpuline.job.data import Data
from tpuline.job.problem import Problem

Samples = Sequence[Mapping[str, np.ndarray]]

UNIT_NAME = re.compile(
    r"(?i)\b(patient|subject|participant|person|speaker|author|household|animal|unit|device|machine"
    r"|engine|sensor|session|recording|trial|site|serial)\b"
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


def find_groups(data: Data, fields: Mapping[str, Any], samples: Samples, rows: int, share: float) -> Groups | None:
    """`fields` are a manifest's. `share` is that of the test split, where it is cut from the training rows."""
    if data.key or data.groups == [] or not samples:
        return None
    sample = {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}
    # Equal rows share a split already. In order of their hashes, the others lie in no order of their target.
    contents = sum(_hashes(values + place) for place, values in enumerate(sample.values()))
    _, distinct = np.unique(contents, return_index=True)
    sample = {name: values[distinct] for name, values in sample.items()}
    types = {column.name: column.type for column in fields["columns"]}
    names = data.groups or [
        name
        for name in sample.keys() - {*data.targets, data.weight, data.split.column}
        if types[name] in ("integer", "category", "text")
        and any(_carries(name, types[name], sample[name], sample[each], types[each], rows) for each in data.targets)
    ]
    if not names:
        return None
    name = min(names, key=lambda name: (not _names_units(name), len(np.unique(sample[name])), name))
    if not share or not (data.groups or _may_hold_out(data, name, fields["features"])):
        return Groups(name)
    hashes = np.unique(_hashes(sample[name][np.isfinite(sample[name])]))
    held = int(np.clip(round(share * len(hashes)), *HELD))
    if len(hashes) < (2 * held if data.groups else FEW_GROUPS):
        return Groups(name)
    kept = _hashes(sample[name]) > hashes[held - 1]
    classes = [sample[target] for target in data.targets if types[target] == "category" and not data.groups]
    whole = all(np.isin(each, each[kept]).all() for each in classes)  # Training must keep every class.
    return Groups(name, int(hashes[held - 1]) if whole else None)


def _may_hold_out(data: Data, name: str, features: Sequence[str]) -> bool:
    """Not where the model is meant to know each value, as it would a product's price: it could not learn those."""
    if name not in features:
        return True
    words = words_of(name)
    return not data.features and bool(UNIT_NAME.search(words) or (KEY_NAME.search(words) and not data.named))


def groups_warning(name: str, held_out: bool) -> Problem:
    why = "Its values repeat across the splits and carry the target, so a model can score by learning them by heart."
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
