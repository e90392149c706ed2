"""Warns of data that converts without fault, and would still mislead a model or the person who trains it."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent, checksums_of, numbers_of, texts_of
from tpuline.data.categories import plain
from tpuline.data.rows.batch import folded
from tpuline.data.rows.dates import PART_NAMED
from tpuline.data.statistics import Statistics
from tpuline.job.data import Data
from tpuline.job.documents.manifest import ONE_HOT_CATEGORIES, Column
from tpuline.job.problem import Problem

WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s.,]{1,8}")
FLOAT32_STEP = 2**-24
SAMPLE_ROWS, FEW_ROWS = 1024, 40
SERIES_NAME = re.compile(r"(?i)\b(store|shop|sensor|station|series|ticker|symbol|device|meter|site|sku|item|unit|id)\b")
CALENDAR_NAME = re.compile(r"(?i)day|dow|week|month|season|hour|shift|period|time|promo|holiday|open")

Advice = tuple[str, str]
"""What is amiss, and what to do."""


def of_used_column(data: Data, column: Column, statistics: Statistics) -> Iterator[Problem]:
    advise = _of_category if column.type == "category" else _of_numbers
    return (_problem(column.name, *advice) for advice in advise(data, column, statistics))


def of_text_column(data: Data, name: str, statistics: Statistics, used: bool) -> Iterator[Problem]:
    """For a column whose type was inferred, and that is no target."""
    values = list(statistics.counts or ())
    if len(values) > 5 and all(map(WITH_UNIT.fullmatch, values)):
        yield _problem(
            name, f"It counts as text, since values such as '{min(values)}' have a unit.", "Remove the unit."
        )
    elif not used and not data.features and 0 < 2 * len(values) <= statistics.count:
        why = f"Its {len(values):,} values are too many for a category, so no model is given it."
        yield _problem(name, why, "To use it all the same, make it a category in data.types.")


def _of_numbers(data: Data, column: Column, statistics: Statistics) -> Iterator[Advice]:
    blurred = column.type == "float" and column.std and abs(column.mean or 0) * FLOAT32_STEP > column.std / 100
    if blurred and data.kind == "tfrecords":
        yield "It varies too little for 32-bit floats.", "Subtract a constant, or use whole numbers."
    low, high = statistics.ordinary
    for value, count in statistics.sentinels.items() if low < high else ():
        far = max(low - value, value - high) > high - low
        if (far and value not in (-1, -9)) or (value < 0 < low) or (value <= -99 and low == 0):
            fix = f"set data.missing to [{value:.10g}], with any other markers that the files use"
            yield (
                f"{value:.10g} stands in {count:,} of its rows, apart from the others ({low:.6g} to {high:.6g}).",
                f"If it means missing, {'leave it out of those records' if data.kind == 'tfrecords' else fix}.",
            )


def _of_category(data: Data, column: Column, statistics: Statistics) -> Iterator[Advice]:
    spellings: dict[str, str] = {}
    for value in column.vocabulary:
        if (other := spellings.setdefault(plain(unicodedata.normalize("NFKC", value)), value)) != value:
            yield f"It holds both {other!a} and {value!a}, which count as two categories.", "Spell them alike."
            break
    if column.name in data.targets:
        return
    values, rows = len(column.vocabulary), statistics.count
    if data.named:
        if 2 * (once := rows - sum(column.counts)) > rows:
            why = f"In {once / rows:.0%} of the training rows its value occurs only once, and looks like a missing one."
            yield why, "Group the rare values, or leave the column out of data.features."
        return
    words = sum(len(value.split()) for value in column.vocabulary) / max(values, 1)
    if column.name not in data.types and values >= 10 and (2 * values > rows or (words >= 5 and values > 20)):
        yield (
            f"It looks like free text or an id, with {values:,} values in {rows:,} rows, yet is used as a category.",
            "Leave it out of data.features, or make it text in data.types.",
        )
    if values > ONE_HOT_CATEGORIES:
        rest = sum(sorted(column.counts)[:-ONE_HOT_CATEGORIES]) / rows
        yield (
            f"A model tells apart only the {ONE_HOT_CATEGORIES} commonest of its {values:,} values. The others, in "
            f"{rest:.0%} of the rows, look like a missing one.",
            "Group the rare values, or leave the column out of data.features. The recipe tabular takes them all.",
        )


def sample_of(columns: Mapping[str, pa.Array]) -> dict[str, np.ndarray]:
    """Some pairs of neighbouring rows, evenly spaced. A group's rows often lie together."""
    count = len(next(iter(columns.values())))
    firsts = np.linspace(0, count - 2, SAMPLE_ROWS // 2).astype(np.int64)
    rows = np.arange(count) if count <= SAMPLE_ROWS else np.stack([firsts, firsts + 1], axis=1).ravel()
    single = (
        name for name, each in columns.items() if pa.types.is_dictionary(each.type) or pa.types.is_primitive(each.type)
    )
    return {name: stand_ins(columns[name].take(rows)) for name in single}


def stand_ins(values: pa.Array) -> np.ndarray:
    """A text becomes a number that stands for it, and a missing value infinity."""
    coded = pa.types.is_dictionary(values.type)
    numbers = checksums_of(texts_of(values.dictionary_decode())[0]) if coded else numbers_of(values)
    return np.where(absent(values), np.inf, numbers)


def leaks(samples: Sequence[Mapping[str, np.ndarray]], fields: Mapping[str, Any]) -> Iterator[Problem]:
    """Features that alone all but give the target: sorted by one, neighbouring rows have nearly the same target."""
    target, types = fields["target"], {column.name: column.type for column in fields["columns"]}
    samples = [sample for sample in samples if target in sample]
    if sum(len(sample[target]) for sample in samples) < FEW_ROWS:
        return
    truth = np.concatenate([sample[target] for sample in samples])
    # In random order, since rows that a feature does not tell apart may lie in order of their target.
    rows = np.random.default_rng(0).permutation(len(truth))[: 4 * SAMPLE_ROWS]
    _, truth, counts = np.unique(truth[rows], return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[truth]
    for name in fields["features"]:
        if not all(name in sample for sample in samples):
            continue
        values = np.concatenate([sample[name] for sample in samples])[rows]
        order = values.argsort(kind="stable")
        paired = values[order][1:] == values[order][:-1] if types[name] == "category" else slice(None)
        steps = np.diff(ranks[order])[paired]
        if 2 * len(steps) < len(rows):
            continue
        if types[target] == "category":
            changes = np.diff(truth[order])[paired] != 0
            by_chance = 1 - np.square(counts / len(rows)).sum()
            leaking = changes.mean() <= min(0.045, 0.12 * by_chance) and by_chance * len(steps) >= 10
        else:
            leaking = np.square(steps).mean() < 0.02 * ranks.var()
        if leaking:
            yield _problem(
                name,
                f"By itself it all but gives away the target '{target}', so the score may mean nothing.",
                "Unless it is known before the target is, leave it out of data.features.",
            )


def naming_series(rows: Mapping[str, pa.Array], time: str) -> list[str]:
    """Among rows that share their times, the column or two that tell them apart, with the fewest values."""
    codes = {name: _codes(values) for name, values in rows.items() if not pa.types.is_floating(values.type)}
    times = _codes(rows[time])
    few = sorted((int(code.max()), name) for name, code in codes.items() if 0 < 2 * code.max() < len(times))
    names = [name for _, name in few if name != time][:12]
    for chosen in [*combinations(names, 1), *combinations(names, 2)]:
        if len(np.unique(np.stack([times, *(codes[name] for name in chosen)]), axis=1).T) >= 0.98 * len(times):
            return list(chosen)
    return []


def several_series(names: Sequence[str], time: str | None, named: Sequence[str] = ()) -> Problem:
    listed = " and ".join(f"'{name}'" for name in names)
    fix = f"Set data.series to [{', '.join([*named, *names])}]."
    if time and all(folded(name) in PART_NAMED for name in names):
        fix = f"If that is part of the time, set data.time to [{', '.join([time, *names])}]."
    why = "It seems to name several series, and the job reads their rows as one."
    return Problem(where=f"column {listed}", why=why, fix=fix)


def mixed_series(rows: Mapping[str, pa.Array], spread: Mapping[str, pa.Array], data: Data) -> Iterator[Problem]:
    """Series that share no times. `rows` follow one another, and `spread` are taken from the whole in order."""
    for name, values in rows.items():
        named = SERIES_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name))
        if name in (*data.targets, data.time_column) or CALENDAR_NAME.search(name):
            continue
        if not pa.types.is_dictionary(values.type) and not (named and pa.types.is_integer(values.type)):
            continue
        groups, overall = _codes(values), _codes(spread[name])
        if not 0 < 5 * overall.max() < len(overall):
            continue
        stacked = np.count_nonzero(np.diff(overall)) == overall.max()
        if named or (stacked and not data.time) or any(_interleaved(groups, rows[each]) for each in data.targets):
            yield several_series([name], None)
            return


def _interleaved(groups: np.ndarray, target: pa.Array) -> bool:
    """Whether the groups take turns, and a value follows its own group's last one far better than the last row."""
    known = ~absent(target)
    groups, values = groups[known], numbers_of(target)[known].astype(np.float64)
    order = groups.argsort(kind="stable")
    within = abs(np.diff(values[order]))[np.diff(groups[order]) == 0]
    if len(within) < 10 or 2 * np.count_nonzero(np.diff(groups)) < len(groups):
        return False
    return bool(3 * within.mean() < abs(np.diff(values)).mean())


def _codes(values: pa.Array) -> np.ndarray:
    """Each value's number, counted from 0 as values first appear."""
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return values.dictionary_encode(null_encoding="encode").indices.to_numpy()


def _problem(name: str, why: str, fix: str) -> Problem:
    return Problem(where=f"column '{name}'", why=why, fix=fix)
