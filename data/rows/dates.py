"""Dates, times and periods as people write them. One order of day, month and year holds for a whole column."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.rows.zones import offsets

TIME = pa.timestamp("us")
MONTHS = ["january", "february", "march", "april", "may", "june"]
MONTHS += ["july", "august", "september", "october", "november", "december"]
MONTH_NAMES = [*MONTHS, *(month[:3] for month in MONTHS), *(month[:4] for month in MONTHS)]
FIRST_YEAR = 1969
"""Of the hundred in which two-digit years lie, unless a column shows otherwise."""
FIRST_PAST_YEAR = 1936
ORDERS = ("dmy", "mdy", "ymd")

_WORD, _GAP = r"[a-z]{3,9}", r"(?:st|nd|rd|th)?(?:[-/., ']+| of )"
_ZONE = r"[a-z]+(?:/[a-z_]+(?:-[a-z]+)*)+|[a-z]{1,5}"
_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
    rf"(?P<year_first>')?(?P<a>\d{{1,4}}|{_WORD}){_GAP}(?P<b>\d{{1,4}}|{_WORD})(?:{_GAP}(?P<c>\d{{1,4}})(?:st|nd|rd|th|\.)?)?"
    r"(?:(?:[t:]|,? +|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf"[ \x{{202f}}]?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>{_ZONE})?"
    r" ?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    rf"(?:[ \[(]+(?P<place>{_ZONE})[\])]?| \(.*\))?)?$"
)
_YEAR_LAST = r"^(.*[a-z] +\d\d?) (\d\d?:\d\d\S*(?: \S+)?) (\d{4})$"
"""As `date` and Java write it: Thu Oct 27 02:00:00 CEST 2022."""
_SAS = r"^(\d\d)([a-z]{3})(\d\d)"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)(z?))?$"

PERIOD = re.compile(
    r"(?i)(\d{4}|'\d\d)[-/ .:]*(qtr|quarter|[qhsmwd])[- ]?(\d{1,3})"
    r"|(qtr|quarter|[qhsmw]) ?(\d\d?)[-/ .,']+(\d{4}|\d\d)"
    r"|(\d)([qh])[- ']?(\d{4}|\d\d)"
    r"|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d"
)
"""1995Q1, 1995M01, 1995-W05, Q1 1995, 1Q95, and a range of days."""
PERIOD_MONTHS = {"m": 1, "q": 3, "h": 6, "s": 6}
TIME_PARTS = {
    "date": ["date"],
    "year": ["year", "yr", "yyyy", "yy"],
    "quarter": ["quarter", "qtr", "q"],
    "month": ["month", "mon", "mo", "mnth"],
    "week": ["week", "wk", "week of year"],
    "day of year": ["day of year", "dayofyear", "doy", "yday"],
    "day": ["day", "dy", "dd", "day of month", "dayofmonth"],
    "hour": ["hour", "hr", "hh", "time"],
    "minute": ["minute", "min", "mn"],
    "second": ["second", "sec", "ss"],
}
"""The names by which each part of a time is known."""
PART_NAMED = {name: part for part, names in TIME_PARTS.items() for name in names}


def read_times(cells: pa.Array, order: str, first_year: int = 0, zone: str = "") -> pa.Array:
    """Null where a cell is no date. With no order, also where it could be two. `zone` is for cells that name none."""
    return _times(_parsed(cells), order, first_year, zone)


def times_by_order(cells: pa.Array, first_year: int, zone: str) -> dict[str, pa.Array]:
    """What `read_times` gives for each order, and for none."""
    parts = _parsed(cells)
    return {order: _times(parts, order, first_year, zone) for order in ("", *ORDERS)}


def zones_named(cells: pa.Array) -> list[str]:
    """The most that each cell says of its zone: a place or an abbreviation, or else an offset."""
    return _zones(_parsed(cells), "place").to_pylist()


def first_year_of(years: Collection[int], past: bool = False) -> int:
    """For two-digit years, such that they are one run. 0 for the usual hundred. `past`: none lies far ahead."""
    ordered = sorted(years)
    gaps = {year: (year - ordered[place - 1] - 1) % 100 + 1 for place, year in enumerate(ordered)}
    ahead = past and max(_in_century(year, 0) for year in years) >= FIRST_PAST_YEAR + 100
    first = FIRST_PAST_YEAR if ahead else 0
    if 2 * gaps[min(ordered, key=lambda year: _in_century(year, first))] >= max(gaps.values()):
        return first
    start = max(gaps, key=gaps.__getitem__)
    return 1900 + start - gaps[start] // 2


def period_start(text: str, first_year: int = 0) -> datetime | None:
    """The first day of a period. Weeks are ISO's, which begin on Monday."""
    if not (match := PERIOD.fullmatch(text)):
        return None
    with suppress(ValueError):
        if match[10]:
            return datetime.fromisoformat(match[10])
        year, unit, count = next(match.group(*at) for at in [(1, 2, 3), (6, 4, 5), (9, 8, 7)] if match[at[0]])
        first = datetime(int(year) if len(year) == 4 else _in_century(int(year[-2:]), first_year), 1, 1)
        number = int(count)
        if (unit := unit[0].lower()) == "w":
            return datetime.fromisocalendar(first.year, number, 1)
        if unit == "d":
            return day if (day := first + timedelta(number - 1)).year == first.year else None
        return first.replace(month=(number - 1) * PERIOD_MONTHS[unit] + 1)
    return None


def join_time(columns: Mapping[str, pa.Array]) -> pa.Array:
    """One text from the parts of a time, under their folded names. It is null where any part is."""
    cells = [_replaced(values, r"^(\d+)\.0$", r"\1") for values in columns.values()]
    parts = dict(zip(_parts(list(columns), cells[0]), cells, strict=False))
    if "date" in parts:
        text = _replaced(parts["date"], r"[ T]00:00(:00)?(\.0*)?$", "")
    else:
        year = _replaced(_replaced(parts["year"], r"^(\d)$", r"0\1"), r"^(\d\d)$", r"'\1")
        for part, letter in {"quarter": "Q", "week": "W", "day of year": "D"}.items():
            if part in parts:
                return pc.binary_join_element_wise(year, _replaced(parts[part], r"^\D+", ""), letter)
        text = pc.binary_join_element_wise(year, *_padded(parts, "month", "day"), "-")
    if "hour" not in parts:
        return text
    if "minute" in parts:
        clock = pc.binary_join_element_wise(*_padded(parts, "hour", "minute", "second"), ":")
    elif pc.match_substring_regex(parts["hour"], r"^\d{3,4}$").true_count:
        clock = _replaced(pc.utf8_lpad(parts["hour"], 4, "0"), r"^(\d\d)(\d\d)$", r"\1:\2")
    else:
        clock = _replaced(_padded(parts, "hour")[0], r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
        clock = _replaced(clock, r"(?i)^(\d\d?)( ?[ap]m)?$", r"\1:00\2")
    return pc.binary_join_element_wise(text, clock, " ")


def _parts(names: list[str], first: pa.Array) -> list[str]:
    """Which part each column is: by name where the names make up a time, or else the largest first."""
    named = [PART_NAMED.get(name, "") for name in names]
    if "year" in named:
        named = ["day" if part == "date" else part for part in named]
    clock = ["hour", "minute", "second"]
    periods = [["year", part] for part in ("quarter", "week", "day of year")]
    dated, calendar = ["date", *clock], ["year", "month", "day", *clock]
    if any(sorted(named) == sorted(parts[: len(named)]) for parts in (dated, calendar, *periods)):
        return named
    return dated if pc.match_substring_regex(first, r"^(\d\d){1,2}$").false_count * 2 > len(first) else calendar


def _padded(parts: Mapping[str, pa.Array], *names: str) -> list[pa.Array]:
    return [pc.utf8_lpad(parts[name], 2, "0") for name in names if name in parts]


def _replaced(cells: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Each distinct cell is looked at once."""
    distinct = cells.dictionary_encode()
    return pc.replace_substring_regex(distinct.dictionary, pattern, replacement).take(distinct.indices)


def _times(parts: Mapping[str, pa.Array], order: str, first_year: int, zone: str) -> pa.Array:
    days, valid = _days(parts, order, first_year)
    hour, minute, second = (_number(parts[name]) for name in ("hour", "minute", "second"))
    hour = np.where(_is(parts["half"], ""), hour, hour % 12 + 12 * _is(parts["half"], "p"))
    valid &= (hour * 60 + minute <= 24 * 60) & (minute < 60) & (second <= 60)
    valid &= (_number(parts["hours"]) < 24) & (_number(parts["minutes"]) < 60)
    seconds = days * 86400 + (hour * 60 + minute) * 60 + second
    zones = _zones(parts, "zone").dictionary_encode()
    for number, name in enumerate(zones.dictionary.to_pylist()):
        if (name or zone) and (rows := valid & (zones.indices.to_numpy() == number)).any():
            if (shifts := offsets(name, seconds[rows], zone)) is None:
                valid &= ~rows
            else:
                seconds[rows] -= shifts
    fraction = _number(pc.utf8_rpad(pc.utf8_slice_codeunits(parts["fraction"], 0, 6), 6, "0"))
    return pa.array(seconds * 10**6 + fraction, TIME, mask=~valid)


def _parsed(cells: pa.Array) -> dict[str, pa.Array]:
    cells = pc.replace_substring_regex(pc.utf8_lower(cells), _COMPACT, r"\1-\2-\3 \4:\5:\6\7")
    cells = pc.replace_substring_regex(pc.replace_substring(cells, " ::", ""), _YEAR_LAST, r"\1 \3 \2")
    match = pc.extract_regex(pc.replace_substring_regex(cells, _SAS, r"\1-\2-\3"), _PATTERN)
    return {field.name: part.fill_null("") for field, part in zip(match.type, match.flatten(), strict=True)}


def _zones(parts: Mapping[str, pa.Array], first: Literal["zone", "place"]) -> pa.Array:
    """Where a cell has both an offset and a name after it, `first` chooses the offset's side or the name's."""
    hours, minutes = (pc.utf8_lpad(parts[name], 2, "0") for name in ("hours", "minutes"))
    # Etc/GMT+5 is five hours behind.
    sign = pc.if_else(
        pc.equal(parts["zone"], "etc/gmt"), pc.if_else(pc.equal(parts["sign"], "+"), "-", "+"), parts["sign"]
    )
    offset = pc.binary_join_element_wise(sign, hours, ":", minutes, "")
    named = {**parts} | {"zone": pc.if_else(pc.equal(parts["sign"], ""), parts["zone"], offset)}
    return pc.if_else(pc.equal(named[first], ""), named["place" if first == "zone" else "zone"], named[first])


def _days(parts: Mapping[str, pa.Array], order: str, first_year: int) -> tuple[np.ndarray, np.ndarray]:
    """Since 1970, and which are dates."""
    days, valid = [], []
    for year, month, day in _dates(parts, [order] if order else ORDERS, first_year):
        first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        date = first.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
        valid.append((year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (date.astype("datetime64[M]") == first))
        days.append(date.astype(np.int64))
    found = np.select(valid, days)
    return found, np.any(valid, axis=0) & np.all(~np.array(valid) | (days == found), axis=0)


def _dates(parts: Mapping[str, pa.Array], orders: Sequence[str], first_year: int) -> Iterator[tuple[np.ndarray, ...]]:
    """A four-digit year in front, or a month's name, settles its own order."""
    a, b, c = (_number(parts[name]) for name in "abc")
    a_digits, b_digits, c_digits = (
        pc.if_else(pc.ascii_is_decimal(parts[name]), pc.binary_length(parts[name]), 0).to_numpy() for name in "abc"
    )
    a_name, b_name = (pc.index_in(parts[name], pa.array(MONTH_NAMES)).fill_null(-1).to_numpy() for name in "ab")
    a, b = np.where(a_name < 0, a, a_name % 12 + 1), np.where(b_name < 0, b, b_name % 12 + 1)
    no_day, one, year_first = c_digits == 0, np.ones_like(a), (a_digits == 4) | _is(parts["year_first"], "'")
    for order in orders:
        # Each case is a condition, then the year, its digits, the month and the day. The first that holds is taken.
        cases = [
            (no_day & year_first & (b_digits != 1), a, a_digits, b, one),
            (no_day & ((a_name >= 0) | (b_digits == 4)), b, b_digits, a, one),
            (no_day, a, 0, b, one),
            (year_first, a, a_digits, b, c),
            (a_name >= 0, c, c_digits, a, b),
            ((b_name >= 0) | (order == "dmy"), c, c_digits, b, a),
            (np.full(len(a), order == "mdy"), c, c_digits, a, b),
            (c_digits <= 2, a, a_digits, b, c),
        ]
        conditions, *choices = zip(*cases, strict=True)
        year, digits, month, day = (np.select(conditions, choice) for choice in choices)
        yield np.select([digits == 4, digits == 2], [year, _in_century(year, first_year)]), month, day


def _in_century(year: Any, first_year: int) -> Any:
    first = first_year or FIRST_YEAR
    return first + (year - first) % 100


def _number(part: pa.Array) -> np.ndarray:
    return pc.if_else(pc.ascii_is_decimal(part), part, "0").cast(pa.int64()).to_numpy()


def _is(part: pa.Array, text: str) -> np.ndarray:
    return pc.equal(part, text).to_numpy(False)
