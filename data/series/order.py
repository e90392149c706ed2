"""A series with no column of dates is taken in its file's order only if no column could be its time."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent, numbers_of
from tpuline.data.columns import words_of
from tpuline.data.rows import numbered_times as numbered
from tpuline.data.rows.batch import folded
from tpuline.data.rows.dates import MONTHS, PART_NAMED
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

PROBE = 1024
FEW_ROWS = 4
MOSTLY = 0.9
_UNIT = r"s|ms|us|ns|sec|secs|seconds?|millis|min|minutes?|h|hours?|days?|utc|unix|epoch"
NAME = re.compile(
    r"(?i)(t|ts|time|time ?stamp|time ?step|(date ?)?time|date|epoch|unix ?time|elapsed( time)?|step|tick|period"
    rf"|year|yr|quarter|month|week|day|hour|minute|second)( ?[(\[]?({_UNIT})[)\]]?)?"
)
"""What the time itself is called. A `response time` is a measurement."""
TIMELY = re.compile(r"(?i)time|date|\b(ts|dt|ds|at|on|when|epoch|unix|created|day|week|month|quarter|period)\b")
LIKE_A_TIME = re.compile(r"\d:\d\d|(?<!\d)(19|20)\d\d(?!\d)|^\d+[-/]\d+([-/]\d+)?$")
SMALLER_PARTS = {"year": ["month", "quarter", "week", "day of year"], "month": ["day"], "day": ["hour"]}


class TimeFound(Exception):
    """The name of a column by which the rows should be read again."""


def probed_rows(count: int) -> np.ndarray:
    """The first ones, and as many from the whole."""
    return np.union1d(np.arange(min(count, PROBE)), np.arange(0, count, count // PROBE + 1))


def check_order(rows: Mapping[str, pa.Array], series: np.ndarray, data: Data, source: str) -> None:
    """`rows` are in their files' order, one series after the other. Raises TimeFound or BadInput."""
    taken = {*data.targets, *(data.known or ()), *(data.series or ())}
    numbers = [name for name, values in rows.items() if pa.types.is_primitive(values.type)]
    others = {name: values for name, values in rows.items() if name not in taken and (taken or [name] != numbers)}
    for name in others:
        if name in numbers and _is_the_time(name, others[name], series):
            raise TimeFound(name)
    for names in _may_be_times(others, series):
        if not data.types.keys() & {*names} and (pair := _backward_step([rows[name] for name in names], series)):
            listed, fix = " and ".join(f"'{name}'" for name in names), f"Set data.time to [{', '.join(names)}]."
            if len(names) == 1 and names[0] not in numbers:
                fix = "They cannot be read as times: write them as 2024-01-31 14:00."
            raise BadInput(
                f"{source}: {listed} may be the series' time, and {pair[0]!r} comes before {pair[1]!r}. {fix} "
                f"If the rows are in order as they are, give '{names[0]}' a type in data.types."
            )


def _is_the_time(name: str, values: pa.Array, series: np.ndarray) -> bool:
    known = ~absent(values)
    numbers, series = numbers_of(values)[known].astype(np.float64), series[known]
    if len(numbers) < FEW_ROWS or not _distinct(numbers.tolist(), series):
        return False
    steps, gaps = np.diff(numbers)[np.diff(series) == 0], np.diff(np.unique(numbers))
    steady = max((steps > 0).sum(), (steps < 0).sum()) >= MOSTLY * len(steps) > 0
    regular = len(gaps) and np.isclose(gaps, np.median(gaps), rtol=0.05, atol=0).mean() >= 0.45
    if NAME.fullmatch(words_of(name)) and (steady or regular):
        return True
    dated = (
        numbered.are_recent(numbers).all() or not numbered.from_digits(values.drop_null().cast(pa.string())).null_count
    )
    return bool(dated and (TIMELY.search(words_of(name)) or regular))


def _may_be_times(rows: Mapping[str, pa.Array], series: np.ndarray) -> Iterator[list[str]]:
    named, parts = {PART_NAMED.get(folded(name)): name for name in rows}, ["year"]
    while part := next((part for part in SMALLER_PARTS.get(parts[-1], ()) if part in named), None):
        parts.append(part)
    if "year" in named:
        yield [named[part] for part in parts]
    for name, values in rows.items():
        cells, words = values.to_pylist(), words_of(name)
        if not pa.types.is_dictionary(values.type):
            likely = NAME.fullmatch(words) and _distinct(cells, series)
        else:
            texts = [cell for cell in cells if cell]
            looks = sum(len(text) < 50 and bool(LIKE_A_TIME.search(text)) for text in texts) > MOSTLY * len(texts)
            likely = bool(NAME.fullmatch(words) or TIMELY.search(words)) + looks + _distinct(cells, series) >= 2
        if likely:
            yield [name]


def _distinct(cells: list, series: np.ndarray) -> bool:
    return len({*zip(cells, series.tolist(), strict=True)}) >= MOSTLY * len(cells)


def _backward_step(columns: list[pa.Array], series: np.ndarray) -> tuple[str, str] | None:
    """Two rows of one series, of which the first is the later."""
    cells = zip(*(values.to_pylist() for values in columns), strict=True)
    rows = [(own, row) for own, row in zip(series.tolist(), cells, strict=True) if None not in row]
    for (own, row), (other, following) in pairwise(rows):
        if own == other and [*map(_place, row)] > [*map(_place, following)]:
            return " ".join(map(str, row))[:40], " ".join(map(str, following))[:40]
    return None


def _place(cell: object) -> list[float]:
    """A text goes by the numbers in it, or else by its month."""
    if not isinstance(cell, str):
        return [cell] if isinstance(cell, int | float) else []
    months = [float(place) for place, month in enumerate(MONTHS) if month[:3] == cell[:3].lower()]
    return [*map(float, re.findall(r"\d+", cell))] or months
