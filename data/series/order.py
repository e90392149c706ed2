"""A series with no column of dates is taken in its file's order only if no column that could be its time objects."""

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
MOSTLY, EVENLY = 0.9, 0.45
WRAPPING = 0.25
"""The share of its steps that a clock or a calendar may take backwards, as from 23 to 0."""
YEAR_2000 = 946_684_800
_UNIT = r"( ?[(\[]?(s|ms|us|ns|sec|secs|seconds?|millis|min|minutes?|h|hours?|days?|utc|unix|epoch)[)\]]?)?"
AXIS = re.compile(
    rf"(?i)(ts|time|time ?stamp|time ?step|date ?time|epoch|unix ?time|elapsed( time)?|step|tick|year|yr){_UNIT}"
)
"""What the time itself is called. A `response time` is a measurement."""
CYCLE = re.compile(r"t|(?i:date|period|quarter|month|week|day|hour|minute|second)")
"""Names of a time that may start again, or be something else."""
TIMELY = re.compile(r"(?i)time|date|year|week|\b(ts|dt|ds|at|when|epoch|unix|created|day|month|quarter|period|step)\b")
COUNTDOWN = re.compile(r"(?i)\b(to|until|left|remaining|before)\b")
LIKE_A_TIME = re.compile(r"\d:\d\d|(?<!\d)(19|20)\d\d(?!\d)|^\d+[-/]\d+([-/]\d+)?$")
SMALLER_PARTS = {"year": ["month", "quarter", "week", "day of year"], "month": ["day"], "day": ["hour"]}


class TimeFound(Exception):
    """The name of a column by which the rows should be read again."""


class Numbers:
    """How a column of them runs, within each series."""

    def __init__(self, values: pa.Array, series: np.ndarray) -> None:
        known = ~absent(values)
        numbers, series = numbers_of(values)[known].astype(np.float64), series[known]
        steps, gaps = np.diff(numbers)[np.diff(series) == 0], np.diff(np.unique(numbers))
        self.distinct = len(steps) >= FEW_ROWS - 1 and len(gaps) > 0 and _distinct(numbers.tolist(), series)
        self.falling = bool((steps <= 0).all())
        self.steady = self.falling or bool((steps >= 0).all())
        self.even = self.distinct and np.isclose(gaps, np.median(gaps), rtol=0.05, atol=0).mean() >= EVENLY
        self.counts = bool((gaps == 1).mean() >= EVENLY) if self.distinct else False
        self.years = bool(((numbers > 1800) & (numbers < 2100)).all())
        self.digits = not numbered.from_digits(values.drop_null().cast(pa.string())).null_count
        seconds = numbered.unix_seconds(numbers)
        self.unix = bool(numbered.are_recent(numbers).all())
        self.lately = self.unix and bool((seconds > YEAR_2000).all())
        step = np.median(np.diff(np.unique(seconds))) if self.distinct else 0
        self.clocked = self.even and (step <= 60 or not step % 60)


def probed_rows(count: int) -> np.ndarray:
    """The first ones, and as many from the whole."""
    return np.union1d(np.arange(min(count, PROBE)), np.arange(0, count, count // PROBE + 1))


def check_order(rows: Mapping[str, pa.Array], series: np.ndarray, data: Data, source: str) -> None:
    """`rows` are in their files' order, one series after the other. Raises TimeFound if sure, and else BadInput."""
    taken = {*data.targets, *(data.known or ()), *(data.series or ())}
    numeric = [name for name, values in rows.items() if pa.types.is_primitive(values.type)]
    others = {name: values for name, values in rows.items() if name not in taken and (taken or [name] != numeric)}
    numbers = {name: Numbers(others[name], series) for name in numeric if name in others}
    for name, run in numbers.items():
        if run.distinct and _is_the_time(words_of(name), run):
            raise TimeFound(name)
    for names, allowed in _may_be_times(others, numbers, series):
        if not data.types.keys() & {*names} and (pair := _backwards([rows[name] for name in names], series, allowed)):
            listed, fix = " and ".join(f"'{name}'" for name in names), f"If so, set data.time to [{', '.join(names)}]."
            if len(names) == 1 and names[0] not in numbers:
                fix = "If so, write them as 2024-01-31 14:00."
            raise BadInput(
                f"{source}: {listed} may be the series' time, and {pair[0]!r} comes before {pair[1]!r}. {fix} "
                f"If the rows are in order as they are, give '{names[0]}' a type in data.types."
            )


def _is_the_time(name: str, run: Numbers) -> bool:
    if AXIS.fullmatch(name):
        return run.steady or run.even or run.unix or run.digits
    if run.digits or (run.unix and TIMELY.search(name)):
        return run.steady or run.clocked or (run.digits and bool(TIMELY.search(name)))
    return run.steady and ((run.lately and run.clocked) or (run.even and bool(CYCLE.fullmatch(name))))


def _may_be_times(
    rows: Mapping[str, pa.Array], numbers: Mapping[str, Numbers], series: np.ndarray
) -> Iterator[tuple[list[str], float]]:
    """Each with the share of its steps that may go backwards."""
    named, parts = {PART_NAMED.get(folded(name)): name for name in rows}, ["year"]
    while part := next((part for part in SMALLER_PARTS.get(parts[-1], ()) if part in named), None):
        parts.append(part)
    if "year" in named:
        yield [named[part] for part in parts], 0
    for name, values in rows.items():
        words = words_of(name)
        timely = bool(TIMELY.search(words)) and not COUNTDOWN.search(words)
        if run := numbers.get(name):
            if run.distinct and (AXIS.fullmatch(words) or (timely and run.lately)):
                yield [name], 0
            elif run.distinct and (run.falling or run.even) and CYCLE.fullmatch(words):
                yield [name], WRAPPING
            elif run.falling and run.even and (timely or run.years or (run.counts and not COUNTDOWN.search(words))):
                yield [name], 0
            continue
        texts = [cell for cell in values.to_pylist() if isinstance(cell, str)]
        looks = sum(len(text) < 50 and bool(LIKE_A_TIME.search(text)) for text in texts) > MOSTLY * len(texts)
        if timely + looks + _distinct(values.to_pylist(), series) >= 2 and texts:
            yield [name], WRAPPING


def _distinct(cells: list, series: np.ndarray) -> bool:
    return len({*zip(cells, series.tolist(), strict=True)}) >= MOSTLY * len(cells)


def _backwards(columns: list[pa.Array], series: np.ndarray, allowed: float) -> tuple[str, ...] | None:
    """Two rows of one series of which the first is the later, if more than the allowed share are so."""
    cells = zip(*(values.to_pylist() for values in columns), strict=True)
    rows = [(own, [*map(_place, row)], row) for own, row in zip(series.tolist(), cells, strict=True) if None not in row]
    steps = [
        (one, other)
        for one, other in pairwise(rows[:PROBE] if allowed else rows)
        if one[0] == other[0] and one[1] != other[1]
    ]
    back = [(one[2], other[2]) for one, other in steps if one[1] > other[1]]
    return tuple(" ".join(map(str, row))[:40] for row in back[0]) if len(back) > allowed * len(steps) else None


def _place(cell: str | float) -> list[float]:
    """A text goes by the numbers in it, or else by its month."""
    if not isinstance(cell, str):
        return [cell]
    months = [float(place) for place, month in enumerate(MONTHS) if month[:3] == cell[:3].lower()]
    return [*map(float, re.findall(r"\d+", cell))] or months
