"""Finds a series' calendar from its times, and counts along it. Times are float64: Unix seconds, or plain numbers."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from tpuline.job.documents.panel import Calendar

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
SEASONS = DAY, WEEK, 52 * WEEK, HOUR, MINUTE
"""In order of preference."""
MAX_SEASON = 1440
SLACK = 0.05
"""Of a step: enough for a clock's jitter, and for the day on which summer time begins."""
NEARLY_ALL = 0.9
FEW_ROWS = 12
FEW_WEEKS = 3


def usual_calendar(series: Iterable[np.ndarray], dated: bool) -> Calendar:
    """The one that most rows follow."""
    rows: Counter[tuple[Any, ...]] = Counter()
    examples = {}
    for times in series:
        if len(times) > 1:
            own = _own(times, dated)
            rows[kind := (own.unit, own.step, len(own.slots), own.day)] += len(times)
            examples[kind] = own
    return examples[rows.most_common(1)[0][0]] if rows else Calendar(unit="number", step=1)


def calendar_of(times: np.ndarray, usual: Calendar) -> Calendar:
    """The usual one, unless the times do not fit it, or are enough to show a sparser one."""
    if len(times) == 1:
        off = usual.unit == "month" and after(usual, times, 0) != times
        return usual.model_copy(update={"day": _day_rule(times)[0]}) if off else usual
    if np.array_equal(after(usual, times[:-1], 1), times[1:]):
        return usual
    own = _own(times, usual.unit != "number")
    if regularity(usual, times) < min(NEARLY_ALL, regularity(own, times)):
        return own
    sparser = _density(own, times) >= max(NEARLY_ALL, _density(usual, times) / NEARLY_ALL)
    return own if sparser and len(times) >= FEW_ROWS else usual


def after(calendar: Calendar, times: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    """The times so many steps later."""
    if calendar.unit == "month":
        return _day_in(_months(times) + steps * int(calendar.step), calendar.day) * DAY + times % DAY
    if not calendar.slots:
        return times + steps * calendar.step
    weeks, places = np.divmod(_rank(calendar, times) + steps, len(calendar.slots))
    slots = weeks * round(WEEK / calendar.step) + np.take(calendar.slots, places)
    return times + (slots - _slot(calendar, times)) * calendar.step


def spread(calendar: Calendar, times: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's row, or -1 in a gap, and its time. No gap is left longer than `longest`."""
    steps = np.append(_between(calendar, times).clip(max=longest + 1), 1)
    if steps.max() == 1:
        return np.arange(len(times)), times
    rows = np.arange(len(times)).repeat(steps)
    ahead = np.arange(len(rows)) - (steps.cumsum() - steps)[rows]
    return np.where(ahead, -1, rows), np.where(ahead, after(calendar, times[rows], ahead), times[rows])


def regularity(calendar: Calendar, times: np.ndarray) -> float:
    """The share of rows that lie where the calendar has a step."""
    off = abs(after(calendar, times[:-1], _between(calendar, times)) - times[1:])
    return float((off <= SLACK * (DAY if calendar.unit == "month" else calendar.step)).mean()) if len(off) else 1


def season_of(calendar: Calendar) -> int:
    if calendar.slots:
        counts: list[float] = [len(calendar.slots)]
    else:
        counts = [period / calendar.step for period in {"month": [12], "second": SEASONS, "number": []}[calendar.unit]]
    return next((int(count) for count in counts if 1 < count <= MAX_SEASON and not count % 1), 1)


def name_step(calendar: Calendar) -> str:
    units = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE} if calendar.unit == "second" else {}
    unit, size = next((each for each in units.items() if not calendar.step % each[1]), (calendar.unit, 1))
    count = calendar.step / size
    return f"{count:g}" if unit == "number" else f"{count:g} {unit}{'s' * (count != 1)}"


def spelled(times: np.ndarray, dated: bool) -> list[Any]:
    """As `predict` and messages show them."""
    if not dated:
        return [time if time % 1 else int(time) for time in times.round(9).tolist()]
    distinct, places = np.unique(times.round(6), return_inverse=True)
    unit = "us" if (distinct % 1).any() else "s" if (distinct % DAY).any() else "D"
    moments = (distinct * 1e6).round().astype("datetime64[us]").astype(f"datetime64[{unit}]")
    return np.array([str(moment).replace("T", " ") for moment in moments], object)[places].tolist()


def _own(times: np.ndarray, dated: bool) -> Calendar:
    gaps = np.diff(times)
    if dated and np.median(gaps) >= 28 * DAY:
        day, share = _day_rule(times)
        # Every fourth week is no month.
        if share >= _commonest(gaps)[1] and (months := np.diff(_months(times))).all():
            return Calendar(unit="month", step=_step(months), day=day)
    calendar = Calendar(unit="second" if dated else "number", step=_step(gaps, *[DAY] * dated), origin=times[-1])
    per_week = WEEK / calendar.step
    if dated and calendar.step >= MINUTE and not per_week % 1 and times[-1] - times[0] >= FEW_WEEKS * WEEK:
        counts = np.bincount(_slot(calendar, times) % int(per_week))
        weekly = calendar.model_copy(update={"slots": np.flatnonzero(counts > 0.15 * counts.max()).tolist()})
        if len(weekly.slots) < NEARLY_ALL * per_week and _density(weekly, times) >= 0.8:
            return weekly
    return calendar


def _step(gaps: np.ndarray, *otherwise: float) -> float:
    """The length of which nearly all gaps are multiples, if it is not far below the usual one."""
    median = float(np.median(gaps))
    for step in _commonest(gaps)[0], gaps.min(), *(each for each in otherwise if median < 7 * each):
        counts = np.rint(gaps / step)
        if 10 * step >= median and ((abs(gaps / step - counts) <= SLACK) & (counts > 0)).mean() >= NEARLY_ALL:
            return float(f"{np.median(gaps[counts == 1]) if (counts == 1).any() else step:.12g}")
    return median


def _between(calendar: Calendar, times: np.ndarray) -> np.ndarray:
    """The steps from each row to the next. A row that is off the calendar is a step of its own."""
    if calendar.slots:
        return np.diff(_rank(calendar, times)).clip(1)
    gaps = np.diff(_months(times) if calendar.unit == "month" else times)
    return np.rint(gaps / calendar.step).clip(1, 2**40).astype(np.int64)


def _density(calendar: Calendar, times: np.ndarray) -> float:
    return (len(times) - 1) / _between(calendar, times).sum()


def _slot(calendar: Calendar, times: np.ndarray) -> np.ndarray:
    return np.rint((times - calendar.origin) / calendar.step).astype(np.int64)


def _rank(calendar: Calendar, times: np.ndarray) -> np.ndarray:
    """How many of the calendar's steps lie between its origin and each time."""
    weeks, slots = np.divmod(_slot(calendar, times), round(WEEK / calendar.step))
    return weeks * len(calendar.slots) + np.searchsorted(calendar.slots, slots, "right") - 1


def _months(times: np.ndarray) -> np.ndarray:
    return (times // DAY).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _day_rule(times: np.ndarray) -> tuple[Any, float]:
    """The day of the month on which most times fall, and their share."""
    months, days = _months(times), times // DAY
    day = int(_commonest(days - _day_in(months, 1))[0]) + 1
    rules: list[int | str] = ["last", day, "last working", "first working"]
    return max(((rule, float((_day_in(months, rule) == days).mean())) for rule in rules), key=lambda each: each[1])


def _day_in(months: np.ndarray, rule: int | str) -> np.ndarray:
    first, following = ((months + ahead).astype("datetime64[M]").astype("datetime64[D]") for ahead in (0, 1))
    if rule == "first working":
        days = np.busday_offset(first, 0, "forward")
    elif rule == "last working":
        days = np.busday_offset(following - 1, 0, "backward")
    else:
        days = np.minimum(first + (31 if rule == "last" else int(rule)) - 1, following - 1)
    return days.astype(np.int64)


def _commonest(values: np.ndarray) -> tuple[float, float]:
    """With its share."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()], counts.max() / len(values)
