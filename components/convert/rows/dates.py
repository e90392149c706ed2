"""Dates and times as people write them. One order of day, month and year holds for a whole column."""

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
