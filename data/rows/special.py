"""Columns that are not what their cells say at face value: 02134 is no number, and NA may be Namibia.

Every batch is read plainly and counted for signs. The signs of all batches then choose a column's special case.
A row's split always follows the plain reading, so that no row moves when a case is found.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import absent, array_of, checksums_of, numbers_of
from tpuline.data.conversion import ALWAYS_LET_BY, MAX_BAD, Findings
from tpuline.data.rows.batch import folded
from tpuline.data.rows.cells import (
    FLOAT32_MAX,
    MISSING,
    NO_NUMBER,
    TEXT,
    Reading,
    only,
    read_cells,
    tidied,
)
from tpuline.data.rows.dates import PART_NAMED, PERIOD, SERIAL_OF_1970, TIME, period_start
from tpuline.data.rows.files import named_columns
from tpuline.data.statistics import MAX_CATEGORIES
from tpuline.job.data import ColumnType, Data
from tpuline.job.manifest import SpecialCase
from tpuline.job.verdict import Problem

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
INFINITY = r"(?i)^[-+]?(inf|infinity|∞)$"
CODE = r"^([A-Z][\w./ -]*\d[A-Za-z]*|\d+[A-Z]|\d+[-/]\d[\d/-]*|[a-z]*\d+[a-zA-Z]+\d\w*|[a-z]{1,3}[-_]?\d+)$"
SHAPES = {
    "region": r"^([A-Z]{2}|EMEA|APAC|APJ|LATAM|ANZ|MENA)$",
    "number": rf"(?i)^({_NUMBER}|[-+]?(inf|infinity|∞))$",
    "period": f"(?i)^({PERIOD.pattern.removeprefix('(?i)')})$",
    "list": rf"^\[ *{_NUMBER}( *, *{_NUMBER})* *\]$",
}
"""What all the values of a column of text may look like."""
DATE_NAME = re.compile(r"(?i:date(time)?|datum|fecha|timestamp)(?![a-z])|^(?i:day|week|month|period)$")
SERIALS, RECENT_SERIALS = (10_000, 73_050), (SERIAL_OF_1970, 54_789)
"""The years 1927 to 2099 and, where a column's name does not speak of dates, 1970 to 2049."""
NEARLY_ALL = 1 - MAX_BAD
PROBE, FRACTION_PROBE = 8, 256
TYPES: dict[str, ColumnType] = {"infinities": "float", "vector": "float", "serials": "time", "periods": "time"}
"""The other cases are text."""


class Special(NamedTuple):
    case: SpecialCase
    length: int = 1
    """Of a vector."""

    @property
    def type(self) -> ColumnType:
        return TYPES.get(self.case, "text")


class Plain(NamedTuple):
    """One column of a batch, and what its plain reading made of it."""

    name: str
    reading: Reading
    cells: pa.Array
    values: pa.Array
    unreadable: np.ndarray


def count_signs(column: Plain, data: Data, findings: Findings) -> None:
    name, reading, cells, values, unreadable = column

    def count(sign: str, texts: pa.Array, pattern: str = "") -> int:
        texts = texts.filter(pc.match_substring_regex(texts, pattern)) if pattern else texts
        if len(texts):
            findings.signs[name, sign] += len(texts)
            findings.examples.setdefault((name, sign), texts[0].as_py()[:40])
        return len(texts)

    findings.signs[name, "present"] += len(values) - values.null_count + int(unreadable.sum())
    if reading.type == "integer" and pa.types.is_string(cells.type):
        trimmed = pc.ascii_trim_whitespace(cells)
        padded = trimmed.filter(pc.and_(pc.starts_with(trimmed, "0"), pc.greater(pc.binary_length(trimmed), 1)))
        if len(padded) and count("zero", padded, r"^0\d+$"):
            count("long zero", padded, r"^0\d\d+$")
    if reading.type == "float":
        findings.signs[name, "fraction"] += bool((numbers_of(values[:FRACTION_PROBE]) % 1).any())
    if unreadable.any():
        misfits = pc.utf8_trim_whitespace(cells.filter(pa.array(unreadable)).cast(pa.string()))
        for sign, pattern in {"misfit": "", "code": CODE, "infinite": INFINITY, "period": SHAPES["period"]}.items():
            count(sign, misfits, pattern)
    if _may_hold_serials(name, reading, data):
        findings.signs[name, "serial"] += len(cells) - _serials(column, data).null_count
    if reading != TEXT or not len(distinct := values.dictionary):
        return
    probe = [text[:200] for text in distinct[:PROBE].to_pylist()]
    for shape, pattern in SHAPES.items():
        opening = r"^\[ *[-+.\d]" if shape == "list" else pattern  # The probe cuts a long list short.
        if 2 * sum(bool(re.search(opening, text)) for text in probe) >= len(probe):
            fitting = values.filter(pc.match_substring_regex(distinct, pattern).take(values.indices))
            findings.signs[name, shape] += len(fitting)
            if shape == "region":
                findings.signs[name, "NA"] += pc.equal(
                    pc.ascii_trim_whitespace(cells.cast(pa.string())), "NA"
                ).true_count
            elif shape == "number":
                count("infinite", fitting.dictionary_decode(), INFINITY)
            elif shape == "list":
                lengths = Counter((pc.count_substring(fitting.dictionary_decode(), ",").to_numpy() + 1).tolist())
                findings.signs.update({(name, f"length {length}"): times for length, times in lengths.items()})
    if len(distinct) <= MAX_CATEGORIES:
        accented = distinct.filter(pc.invert(pc.string_is_ascii(distinct))).to_pylist()
        for form in "NFC", "NFD":
            findings.signs[name, f"not {form}"] += not all(unicodedata.is_normalized(form, text) for text in accented)


def special_cases(data: Data, readings: Mapping[str, Reading], findings: Findings) -> dict[str, Special]:
    signs: dict[str, Counter[str]] = {name: Counter() for name in readings}
    for (name, sign), count in findings.signs.items():
        signs[name][sign] = count
    named, cases = named_columns(data), {}
    seeks_time = data.kind == "timeseries" and not data.time and all(one.type != "time" for one in readings.values())
    for name, reading in readings.items():
        # A column that the job leaves out has no bearing on its model, nor on its dataset's name.
        used = name in named or not data.features
        is_time = name == data.time_column or data.types.get(name) == "time"
        if (used or seeks_time) and (case := _time_case(name, signs[name], data, is_time or seeks_time)):
            cases[name], seeks_time = case, False
        elif used and not is_time and (case := _value_case(name, reading, signs[name], data)):
            cases[name] = case
    return cases


def _time_case(name: str, signs: Counter[str], data: Data, wanted: bool) -> Special | None:
    """In a table, a period is as good a category as any."""
    if data.types.get(name, "time") != "time" or name in data.targets:
        return None
    if signs["serial"] >= NEARLY_ALL * signs["present"] > 0 and (wanted or data.kind == "table"):
        return Special("serials")
    return Special("periods") if wanted and signs["period"] > signs["present"] / 2 else None


def _value_case(name: str, reading: Reading, signs: Counter[str], data: Data) -> Special | None:
    present, given = signs["present"], data.types.get(name)
    many = max(ALWAYS_LET_BY, MAX_BAD * present)
    if reading.numeric and given != "integer" and signs["infinite"] > many:
        return Special("infinities")
    whole = reading.numeric and not signs["fraction"]
    if whole and not given and not (data.kind == "timeseries" and name in data.targets):
        # A clock or a calendar pads its numbers, and anyone may type one 05.
        padded = signs["long zero"] or signs["zero"] > present / 100
        mixed = signs["code"] > max(ALWAYS_LET_BY, present / 100) and signs["code"] >= 0.8 * signs["misfit"]
        if (padded and folded(name) not in PART_NAMED) or (mixed and name not in data.targets):
            return Special("codes")
    if reading != TEXT:
        return None
    if signs["infinite"] and signs["number"] >= NEARLY_ALL * present and not given:
        return Special("infinities")
    if signs["NA"] and signs["region"] >= NEARLY_ALL * present and data.missing is None:
        return Special("NA")
    if signs["list"] and data.kind == "table" and not given and name not in data.targets:
        count, length = max((count, sign) for sign, count in signs.items() if sign.startswith("length "))
        return Special("vector", int(length.split()[1])) if count >= NEARLY_ALL * present else None
    return Special("accents") if signs["not NFC"] and signs["not NFD"] else None


def read_special(column: Plain, special: Special, data: Data) -> tuple[pa.Array, np.ndarray]:
    """The values, and which cells hold something that cannot be read."""
    cells, none = column.cells.cast(pa.string()), np.zeros(len(column.cells), bool)
    if special.case == "codes":
        return read_cells(cells, TEXT, data.missing)
    if special.case == "NA":
        return read_cells(cells, TEXT, [marker for marker in MISSING if marker != "na"])
    if special.case == "accents":
        composed = [unicodedata.normalize("NFC", text) for text in column.values.dictionary.to_pylist()]
        return pa.array(composed, pa.string()).take(column.values.indices).dictionary_encode(), none
    cells = tidied(cells, data.missing, NO_NUMBER)
    if special.case == "infinities":
        reading = Reading("float", column.reading.convention or data.decimal or ".")
        return read_cells(only(cells, pc.invert(pc.match_substring_regex(cells, INFINITY))), reading, data.missing)
    if special.case == "periods":
        distinct = cells.dictionary_encode()
        values = pa.array(map(period_start, distinct.dictionary.to_pylist()), TIME).take(distinct.indices)
    else:
        values = _serials(column, data) if special.case == "serials" else _vectors(cells, special.length)
    return values, absent(values) & ~absent(cells)


def hashed(column: Plain) -> pa.Array:
    """The plain values, and for a cell that has none a number made of its text."""
    if not column.unreadable.any() or not column.reading.numeric:
        return column.values
    checksums = checksums_of(column.cells.cast(pa.string()).fill_null("").cast(pa.binary()))
    numbers = np.where(column.unreadable, checksums + 0.5, numbers_of(column.values))
    return pa.array(numbers, mask=absent(column.values) & ~column.unreadable)


def explain(name: str, special: Special, findings: Findings) -> Problem | None:
    """A warning for each case that rests on a guess, or loses something."""
    signs, examples = findings.signs, findings.examples
    if special.case == "codes" and signs[name, "code"]:
        why = f"It holds codes, not numbers: {signs[name, 'code']:,} of its cells are like '{examples[name, 'code']}'."
        fix = "If they are mistakes, make it an integer in data.types."
    elif special.case == "codes":
        why = f"It holds codes, not numbers: values such as '{examples[name, 'zero']}' keep their leading zeros."
        fix = "Say so with `category` in data.types, or else give `integer`."
    elif special.case == "NA":
        why = (
            f"'NA' in {signs[name, 'NA']:,} rows is taken for a value, as for Namibia, since the others are such codes."
        )
        fix = "If it means missing, list it in data.missing."
    elif special.case == "infinities":
        why = f"{signs[name, 'infinite']:,} of its numbers are infinite, and are taken as missing."
        fix = "Replace them with finite ones or, if that is meant, list inf and -inf in data.missing."
    elif special.case == "serials":
        why = "Its numbers are taken for a spreadsheet's dates, which count days from 1900."
        fix = "If they are plain numbers, give `integer` or `float` in data.types."
    else:
        return None
    return Problem(where=f"column '{name}'", why=why, fix=fix)


def _may_hold_serials(name: str, reading: Reading, data: Data) -> bool:
    if reading.type == "time":
        return reading.convention == "unix"
    timed = name == data.time_column or (data.kind == "timeseries" and folded(name) == "time")
    return reading.numeric and (timed or bool(DATE_NAME.search(name)))


def _serials(column: Plain, data: Data) -> pa.Array:
    """To the second. A fraction is the time of day."""
    values = column.values
    if column.reading.type == "time":
        values = read_cells(column.cells, Reading("float", data.decimal or "."), data.missing)[0]
    low, high = SERIALS if DATE_NAME.search(column.name) or column.reading.type == "time" else RECENT_SERIALS
    days = numbers_of(values)
    dated = (days >= low) & (days <= high)
    seconds = np.rint((np.where(dated, days, 0) - SERIAL_OF_1970) * 86400.0).astype(np.int64)
    return pa.array(seconds * 10**6, TIME, mask=~dated)


def _vectors(cells: pa.Array, length: int) -> pa.Array:
    """From lists as JSON spells them, which is how Parquet's and JSON's own arrive."""
    listed = pc.match_substring_regex(cells, SHAPES["list"])
    fits = pc.and_(listed, pc.equal(pc.count_substring(cells, ","), length - 1)).fill_null(False)
    numbers = pc.ascii_trim(pc.split_pattern(cells.filter(fits), ",").flatten(), "[] ").cast(pa.float64())
    rows = np.full((len(cells), length), np.inf)
    rows[fits.to_numpy(False)] = numbers.to_numpy().reshape(-1, length)
    missing = abs(rows).max(axis=1) > FLOAT32_MAX
    rows[missing] = 0
    return array_of(rows if length > 1 else rows[:, 0], missing)
