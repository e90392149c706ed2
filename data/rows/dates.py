"""Dates, times and periods as people write them. One order of day, month and year holds for a whole column."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TIME = pa.timestamp("us")
MONTHS = ["january", "february", "march", "april", "may", "june"]
MONTHS += ["july", "august", "september", "october", "november", "december"]
MONTH_NAMES = pa.array([*MONTHS, *(month[:3] for month in MONTHS), *(month[:4] for month in MONTHS)])
CENTURY_PIVOT = 69

_WORD, _GAP = r"[a-z]{3,9}", r"(?:st|nd|rd|th)?(?:[-/., ]+| of )"
_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
    rf"(?P<a>\d{{1,4}}|{_WORD}){_GAP}(?P<b>\d{{1,4}}|{_WORD})(?:{_GAP}(?P<c>\d{{1,4}})(?:st|nd|rd|th|\.)?)?"
    r"(?:(?:t|,? +|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"[ \x{202f}]?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)(z?))?$"

PERIOD = re.compile(
    r"(?i)(\d{4})[-/ .:]*(qtr|quarter|[qhsmwd])[- ]?(\d{1,3})"
    r"|(qtr|quarter|[qhsmw]) ?(\d\d?)[-/ .,']+(\d{4}|\d\d)"
    r"|(\d)([qh])[- ']?(\d{4}|\d\d)"
    r"|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d"
)
"""1995Q1, 1995M01, 1995-W05, Q1 1995, 1Q95, and a range of days."""
PERIOD_MONTHS = {"m": 1, "q": 3, "h": 6, "s": 6}
SERIAL_OF_1970 = 25_569
"""A spreadsheet counts days from the end of 1899."""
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


def read_times(cells: pa.Array, order: str) -> pa.Array:
    """Null where a cell is no date. A four-digit year in front, or a month's name, settles its own order."""
    cells = pc.replace_substring_regex(pc.utf8_lower(cells), _COMPACT, r"\1-\2-\3 \4:\5:\6")
    match = pc.extract_regex(pc.replace_substring(cells, " ::", ""), _PATTERN)
    parts = {field.name: part.fill_null("") for field, part in zip(match.type, match.flatten(), strict=True)}
    year, month, day = _date(parts["a"], parts["b"], parts["c"], order)
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (date.astype("datetime64[M]") == first)

    hour, minute, second = (_number(parts[name]) for name in ("hour", "minute", "second"))
    hour = np.where(_is(parts["half"], ""), hour, hour % 12 + 12 * _is(parts["half"], "p"))
    valid &= (hour * 60 + minute <= 24 * 60) & (minute < 60) & (second <= 60)
    offset = (_number(parts["hours"]) * 60 + _number(parts["minutes"])) * np.where(_is(parts["sign"], "-"), -1, 1)
    seconds = date.astype(np.int64) * 86400 + (hour * 60 + minute - offset) * 60 + second
    fraction = _number(pc.utf8_rpad(pc.utf8_slice_codeunits(parts["fraction"], 0, 6), 6, "0"))
    return pa.array(seconds * 10**6 + fraction, TIME, mask=~valid)


def period_start(text: str) -> datetime | None:
    """The first day of a period. Weeks are ISO's, which begin on Monday."""
    if not (match := PERIOD.fullmatch(text)):
        return None
    with suppress(ValueError):
        if match[10]:
            return datetime.fromisoformat(match[10])
        year, unit, count = next(match.group(*at) for at in [(1, 2, 3), (6, 4, 5), (9, 8, 7)] if match[at[0]])
        first, number = datetime.strptime(year, "%Y" if len(year) == 4 else "%y"), int(count)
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
        year = _replaced(_replaced(parts["year"], r"^(69|[7-9]\d)$", r"19\1"), r"^(\d\d)$", r"20\1")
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


def _date(first: pa.Array, second: pa.Array, third: pa.Array, order: str) -> tuple[np.ndarray, ...]:
    a, b, c = (_number(part) for part in (first, second, third))
    a_digits, b_digits, c_digits = (
        pc.if_else(pc.ascii_is_decimal(part), pc.binary_length(part), 0).to_numpy() for part in (first, second, third)
    )
    a_name, b_name = (pc.index_in(part, MONTH_NAMES).fill_null(-1).to_numpy() for part in (first, second))
    a, b = np.where(a_name < 0, a, a_name % 12 + 1), np.where(b_name < 0, b, b_name % 12 + 1)
    no_day, one = c_digits == 0, np.ones_like(a)
    # Each case is a condition, then the year, its digits, the month and the day. The first that holds is taken.
    cases = [
        (no_day & (a_digits == 4) & (b_digits != 1), a, a_digits, b, one),
        (no_day & ((a_name >= 0) | (b_digits == 4)), b, b_digits, a, one),
        (no_day, a, 0, b, one),
        (a_digits == 4, a, a_digits, b, c),
        (a_name >= 0, c, c_digits, a, b),
        ((b_name >= 0) | (order == "dmy"), c, c_digits, b, a),
        (np.full(len(a), order == "mdy"), c, c_digits, a, b),
        (c_digits <= 2, a, a_digits, b, c),
    ]
    conditions, *choices = zip(*cases, strict=True)
    year, digits, month, day = (np.select(conditions, choice) for choice in choices)
    year = np.select([digits == 4, digits == 2], [year, year + np.where(year < CENTURY_PIVOT, 2000, 1900)])
    return year, month, day


def _number(part: pa.Array) -> np.ndarray:
    return pc.if_else(pc.ascii_is_decimal(part), part, "0").cast(pa.int64()).to_numpy()


def _is(part: pa.Array, text: str) -> np.ndarray:
    return pc.equal(part, text).to_numpy(False)
