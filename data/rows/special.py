"""Columns that are not what their cells say at face value: 02134 is no number, and NA may be Namibia.

Every batch is read plainly and counted for signs. The signs of all batches then choose a column's special case.
A row's split always follows the plain reading, so that no row moves when a case is found.
"""

import re
from collections import Counter
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import absent, array_of, checksums_of, numbers_of, unread
from tpuline.data.categories import MISSING
from tpuline.data.conversion import ALWAYS_LET_BY, MAX_BAD, Findings
from tpuline.data.rows.batch import folded
from tpuline.data.rows.cells import (
    FLOAT32_MAX,
    NO_NUMBER,
    TEXT,
    Reading,
    currencies_of,
    only,
    read_cells,
    same_currency,
    tidied,
)
from tpuline.data.rows.dates import PART_NAMED, PERIOD
from tpuline.job.data import ColumnType, Data
from tpuline.job.documents.manifest import SpecialCase
from tpuline.job.errors import listed
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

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
NEARLY_ALL = 1 - MAX_BAD
PROBE, FRACTION_PROBE = 8, 256
TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(["infinities", "vector"], "float"),
    **dict.fromkeys(["serials", "unix", "digits", "periods", "dates"], "time"),
}
"""The other cases are text."""


class Special(NamedTuple):
    case: SpecialCase
    length: int = 1
    """Of a vector."""
    spelling: Spelling = Spelling()
    """As much as changes the values."""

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


def count_signs(column: Plain, declared: bool, findings: Findings) -> None:
    """`declared`: its file says that it is text."""
    name, reading, cells, values, unreadable = column

    def count(sign: str, texts: pa.Array, pattern: str = "") -> int:
        texts = texts.filter(pc.match_substring_regex(texts, pattern)) if pattern else texts
        if len(texts):
            findings.signs[name][sign] += len(texts)
            findings.examples.setdefault((name, sign), texts[0].as_py()[:40])
        return len(texts)

    findings.signs[name]["present"] += (present := len(values) - values.null_count + int(unreadable.sum()))
    findings.signs[name].update({"declared": len(cells) - cells.null_count} if declared else {"undeclared": present})
    if reading.type == "integer" and pa.types.is_string(cells.type):
        trimmed = pc.ascii_trim_whitespace(cells)
        padded = trimmed.filter(pc.and_(pc.starts_with(trimmed, "0"), pc.greater(pc.binary_length(trimmed), 1)))
        if len(padded) and count("zero", padded, r"^0\d+$"):
            count("long zero", padded, r"^0\d\d+$")
        if reading.convention == "." and pc.ends_with(trimmed, ".000").true_count:  # Is that 1, or 1000?
            findings.doubted.add(name)
    if reading.numeric and pa.types.is_string(cells.type) and re.search(r"[^-+\d.,eE\s]", _first(cells, values)):
        named = currencies_of(cells.filter(values.is_valid())).drop_null().unique()
        findings.signs[name].update(f"currency {each}" for each in named.to_pylist())
    if reading.numeric and reading.convention == "," and pa.types.is_string(cells.type):
        findings.signs[name].update({mark: pc.match_substring(cells, mark).true_count for mark in ".,"})
    if reading.type == "float":
        findings.signs[name]["fraction"] += bool((numbers_of(values[:FRACTION_PROBE]) % 1).any())
    if unreadable.any():
        misfits = pc.utf8_trim_whitespace(cells.filter(pa.array(unreadable)).cast(pa.string()))
        for sign, pattern in {"misfit": "", "code": CODE, "infinite": INFINITY, "period": SHAPES["period"]}.items():
            count(sign, misfits, pattern)
    if reading != TEXT or not len(distinct := values.dictionary):
        return
    probe = [text[:200] for text in distinct[:PROBE].to_pylist()]
    for shape, pattern in SHAPES.items():
        opening = r"^\[ *[-+.\d]" if shape == "list" else pattern  # The probe cuts a long list short.
        if 2 * sum(bool(re.search(opening, text)) for text in probe) >= len(probe):
            fitting = values.filter(pc.match_substring_regex(distinct, pattern).take(values.indices))
            findings.signs[name][shape] += len(fitting)
            if shape == "region":
                findings.signs[name]["NA"] += pc.equal(
                    pc.ascii_trim_whitespace(cells.cast(pa.string())), "NA"
                ).true_count
            elif shape == "number":
                count("infinite", fitting.dictionary_decode(), INFINITY)
            elif shape == "list":
                lengths = Counter((pc.count_substring(fitting.dictionary_decode(), ",").to_numpy() + 1).tolist())
                findings.signs[name].update({f"length {length}": times for length, times in lengths.items()})


def value_case(name: str, reading: Reading, signs: Counter[str], data: Data) -> Special | None:
    present, given = signs["present"], data.types.get(name)
    many = max(ALWAYS_LET_BY, MAX_BAD * present)
    measured = name == data.weight or (name in data.targets and (data.kind == "timeseries" or signs["fraction"] > 0))
    earlier = data.settled.get(name, Spelling())
    as_text = signs["declared"] and not signs["undeclared"]
    declared = Special("declared", spelling=Spelling(missing=data.missing or []))
    if reading.numeric and not given and not measured:
        if as_text:
            return declared
        if earlier.as_text or earlier.values:
            return Special("codes")
        if not all(same_currency(*pair) for pair in combinations(currencies(signs), 2)):
            return Special("currencies")
    if reading.numeric and given != "integer" and signs["infinite"] > many:
        return Special("infinities")
    if reading.numeric and not signs["fraction"] and not given and not measured:
        # A clock or a calendar pads its numbers, and anyone may type one 05.
        padded = signs["long zero"] or signs["zero"] > present / 100
        mixed = signs["code"] > max(ALWAYS_LET_BY, present / 100) and signs["code"] >= 0.8 * signs["misfit"]
        if (padded and folded(name) not in PART_NAMED) or (mixed and name not in data.targets):
            return Special("codes")
    if reading != TEXT:
        return None
    if signs["list"] and data.kind == "table" and not given and name not in data.targets:
        count, length = max((count, sign) for sign, count in signs.items() if sign.startswith("length "))
        return Special("vector", int(length.split()[1])) if count >= NEARLY_ALL * present else None
    if as_text and data.missing is None:
        return declared
    if earlier.missing is not None and data.missing is None:
        return Special("NA", spelling=Spelling(missing=earlier.missing))
    if signs["infinite"] and signs["number"] >= NEARLY_ALL * present and not given:
        return Special("infinities")
    if signs["NA"] and signs["region"] >= NEARLY_ALL * present and data.missing is None:
        return Special("NA", spelling=Spelling(missing=[marker for marker in MISSING if marker != "na"]))
    return None


def currencies(signs: Counter[str]) -> list[str]:
    """Codes before signs."""
    named = (sign.removeprefix("currency ") for sign in signs if sign.startswith("currency "))
    return sorted(named, key=lambda each: (len(each) != 3, each))


def read_special(column: Plain, special: Special, data: Data) -> tuple[pa.Array, np.ndarray]:
    """The values, and which cells hold something that cannot be read."""
    cells = column.cells.cast(pa.string())
    if special.type == "text":
        return read_cells(cells, TEXT, data.missing if special.spelling.missing is None else special.spelling.missing)
    cells = tidied(cells, data.missing, NO_NUMBER)
    if special.case == "infinities":
        textual = pa.types.is_string(column.cells.type)
        reading = Reading("float", (column.reading.convention or data.decimal or ".") if textual else ".")
        return read_cells(without_infinities(cells), reading, data.missing)
    values = read_vectors(cells, special.length)
    return values, unread(cells, values)


def without_infinities(cells: pa.Array) -> pa.Array:
    return only(cells, pc.invert(pc.match_substring_regex(cells, INFINITY)))


def read_vectors(cells: pa.Array, length: int) -> pa.Array:
    """From lists as JSON spells them, which is how Parquet's and JSON's own arrive."""
    lists = pc.match_substring_regex(cells, SHAPES["list"])
    fits = pc.and_(lists, pc.equal(pc.count_substring(cells, ","), length - 1)).fill_null(False)
    numbers = pc.ascii_trim(pc.split_pattern(cells.filter(fits), ",").flatten(), "[] ").cast(pa.float64())
    rows = np.full((len(cells), length), np.inf)
    rows[fits.to_numpy(False)] = numbers.to_numpy().reshape(-1, length)
    missing = abs(rows).max(axis=1) > FLOAT32_MAX
    rows[missing] = 0
    return array_of(rows if length > 1 else rows[:, 0], missing)


def hashed(column: Plain) -> pa.Array:
    """The plain values, and for a cell that has none a number made of its text."""
    if not column.unreadable.any() or not column.reading.numeric:
        return column.values
    checksums = checksums_of(column.cells.cast(pa.string()).fill_null("").cast(pa.binary()))
    numbers = np.where(column.unreadable, checksums + 0.5, numbers_of(column.values))
    return pa.array(numbers, mask=absent(column.values) & ~column.unreadable)


def explain(name: str, reading: Reading, special: Special, findings: Findings) -> Problem | None:
    """A warning for each case that rests on a guess, or loses something."""
    signs, examples = findings.signs[name], findings.examples
    if special.case == "codes" and signs["code"]:
        why = f"It holds codes, not numbers: {signs['code']:,} of its cells are like '{examples[name, 'code']}'."
        fix = "If they are mistakes, make it an integer in data.types."
    elif special.case == "codes" and signs["zero"]:
        why = f"It holds codes, not numbers: values such as '{examples[name, 'zero']}' keep their leading zeros."
        fix = "Say so with `category` in data.types, or else give `integer`."
    elif special.case == "declared" and reading.numeric and signs["present"]:
        why = "Its file declares it as text, so it is not read as numbers, though it looks like them."
        fix = f"To read it as numbers, give `{reading.type}` in data.types."
    elif special.case == "currencies":
        why = f"Its amounts are in several currencies ({listed(currencies(signs))}), so it counts as text."
        fix = "Convert them to one or, to drop the currencies, give `float` in data.types."
    elif special.case == "NA" and signs["NA"]:
        why = f"'NA' in {signs['NA']:,} rows is taken for a value, as for Namibia, since the others are such codes."
        fix = "If it means missing, list it in data.missing."
    elif special.case == "infinities":
        why = f"{signs['infinite']:,} of its numbers are infinite, and are taken as missing."
        fix = "Replace them with finite ones or, if that is meant, list inf and -inf in data.missing."
    elif special.case == "serials":
        why = "Its numbers are taken for a spreadsheet's dates, which count days from 1900."
        fix = "If they are plain numbers, give `integer` or `float` in data.types."
    elif first := special.spelling.first_year:
        why = f"Its two-digit years are taken to lie from {first} to {first + 99}."
        fix = "If they do not, write them with four digits."
    else:
        return None
    return Problem(where=f"column '{name}'", why=why, fix=fix)


def _first(cells: pa.Array, values: pa.Array) -> str:
    """The first cells that were read, end to end."""
    return "".join(cells[:FRACTION_PROBE].filter(values[:FRACTION_PROBE].is_valid()).to_pylist())
