"""The ways in which a column of cells can be read, and numbers as people write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import numbers_of, unread
from tpuline.data.categories import MISSING, NARROW, sentinels_of
from tpuline.data.rows.dates import TIME, read_times
from tpuline.data.rows.numbered_times import from_unix

USUAL_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?"]
# These can name a category, but never a number or a date.
NO_NUMBER = ["none", "nil", "nat", "n.a.", "missing", "unknown", "-", "--", "–", "—", ".", "..", "...", "-nan"]
BOOLEANS = pa.array(["false", "true"])
FLOAT32_MAX = 3.4028234e38
SPACES = " \u00a0\u202f'’_"
CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW KWD MAD MXN "
    "MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
_CODES = {*CURRENCY_CODES.split()}
_CODE = f"(?:{CURRENCY_CODES.replace(' ', '|')})"
_SIGN = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₫₴₦₱]|zł|Kč|Ft|lei|(?:kr|Kr|Rs|Fr)\.?)"
CURRENCY = f"(?:{_SIGN}|(?i:{_CODE}))"
SIGNS = {"€": "EUR", "£": "GBP", "₹": "INR", "RS": "INR", "US$": "USD", "RMB": "CNY"}
_GAP = "[ \u00a0\u202f]"
ZONED = r"(Z|[-+]\d\d:?\d\d)(\[.*\])?$"


class Reading(NamedTuple):
    type: Literal["integer", "float", "time", "boolean", "text"]
    convention: str = ""
    """The decimal mark, or the order of a date."""
    first_year: int = 0
    zone: str = ""

    @property
    def numeric(self) -> bool:
        return self.type in ("integer", "float")


TEXT = Reading("text")


def read_cells(cells: pa.Array, reading: Reading, missing: Sequence[str] | None) -> tuple[pa.Array, np.ndarray]:
    """The values, and which cells hold something that this reading cannot take. Text is dictionary-encoded."""
    if reading.type == "text":
        return _categories(cells.cast(pa.string()), missing), np.zeros(len(cells), bool)
    unreadable = np.zeros(len(cells), bool)
    if reading.numeric and not pa.types.is_string(cells.type):
        reading = reading._replace(convention=".")  # The file holds the numbers themselves, and no spelling.
    if (values := read_plainly(unmarked(cells, missing), reading)) is None:
        distinct = cells.cast(pa.string()).dictionary_encode()
        tidy = tidied(distinct.dictionary, missing, NO_NUMBER)
        values = read_tidy(tidy, reading).take(distinct.indices)
        unreadable = unread(tidy.take(distinct.indices), values)
    return _without_sentinels(values, missing) if missing and reading.numeric else values, unreadable


def unmarked(cells: pa.Array, missing: Sequence[str] | None) -> pa.Array:
    """Null for the markers that are quick to find, which would otherwise cost a column its quick reading."""
    if not pa.types.is_string(cells.type):
        return cells
    if missing is not None:
        return tidied(cells, missing)
    marked = pc.is_in(cells := pc.ascii_trim_whitespace(cells), pa.array(USUAL_MISSING))
    return only(cells, pc.invert(marked)) if marked.true_count else cells


def read_plainly(cells: pa.Array, reading: Reading) -> pa.Array | None:
    """The quick way, by one cast, or None unless that takes every cell."""
    textual = pa.types.is_string(cells.type)
    with suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so a few cells go first.
        for part in cells[:16], cells:
            if reading.type == "integer":
                values = part.cast(pa.int64())
            elif reading.type == "float" and (reading.convention == "." or not textual):
                values = finite(part.cast(pa.float64(), safe=False))
            elif reading.type == "time" and textual and pc.match_substring_regex(part[:16], ZONED).true_count:
                values = pc.replace_substring_regex(part, r"\[.*\]$", "").cast(pa.timestamp("us", "UTC")).view(TIME)
            elif reading.type == "time" and textual and not reading.zone:
                values = part.cast(TIME)
            else:
                return None
        return values if values.null_count == cells.null_count else None
    return None


def read_tidy(cells: pa.Array, reading: Reading) -> pa.Array:
    if reading.type == "boolean":
        return pa.DictionaryArray.from_arrays(pc.index_in(pc.utf8_lower(cells), BOOLEANS), BOOLEANS)
    if reading.numeric:
        return (read_integers if reading.type == "integer" else read_floats)(cells, reading.convention)
    if reading.convention == "unix":
        return from_unix(read_floats(cells, ".").to_numpy(False))
    return read_times(cells, reading.convention, reading.first_year, reading.zone)


def tidied(cells: pa.Array, missing: Sequence[str] | None, also: Sequence[str] = ()) -> pa.Array:
    """Trimmed, and null for each marker of a missing value."""
    markers = ["", *(marker.strip().lower() for marker in ([*MISSING, *also] if missing is None else missing))]
    cells = pc.utf8_trim_whitespace(cells)
    if (pc.min(pc.utf8_length(cells)).as_py() or 0) > max(map(len, markers)):  # As in a column of ids.
        return cells
    marked = pc.is_in(pc.utf8_lower(cells), pa.array(markers))
    return only(cells, pc.invert(marked)) if marked.true_count else cells


def _without_sentinels(values: pa.Array, missing: Sequence[str]) -> pa.Array:
    """A marker that is a number holds in any spelling, such as -999.0."""
    marked = np.isin(numbers_of(values), sentinels_of(missing, floats=pa.types.is_floating(values.type)))
    return only(values, pa.array(~marked)) if marked.any() else values


def _categories(cells: pa.Array, missing: Sequence[str] | None) -> pa.DictionaryArray:
    values = cells.dictionary_encode()
    tidy = tidied(values.dictionary, missing)
    return values if tidy.equals(values.dictionary) else tidy.take(values.indices).dictionary_encode()


def read_floats(cells: pa.Array, decimal: str) -> pa.Array:
    return finite(_plain(cells, decimal).cast(pa.float64()))


def read_integers(cells: pa.Array, decimal: str) -> pa.Array:
    plain = pc.replace_substring_regex(_plain(cells, decimal), r"^\+|(\d)\.0*$", r"\1")
    # Digits go straight to int64, since a float would round those beyond 2**53.
    digits = only(plain, pc.match_substring_regex(plain, r"^-?\d{1,19}$"))
    with suppress(pa.ArrowInvalid):
        return pc.coalesce(digits.cast(pa.int64()), whole(plain.cast(pa.float64())))
    return whole(plain.cast(pa.float64()))


def currencies_of(cells: pa.Array) -> pa.Array:
    """Each amount's, as a code where its sign can mean only one. Null where it has none."""
    found = pc.extract_regex(cells, f"(?P<currency>{CURRENCY})").flatten()[0]
    found = pc.utf8_upper(pc.utf8_rtrim(found, "."))
    return pc.coalesce(pa.array(SIGNS.values()).take(pc.index_in(found, pa.array(SIGNS))), found)


def same_currency(one: str, other: str) -> bool:
    """A sign such as $ or kr may be that of many codes."""
    codes = {one, other} & _CODES
    return one == other or (len(codes) == 1 and not codes & {"EUR", "GBP", "INR"})


def finite(values: pa.Array) -> pa.Array:
    """Without what a 32-bit float cannot hold."""
    fits = pc.less_equal(pc.abs(values), FLOAT32_MAX)
    return values if fits.false_count == 0 else only(values, fits)


def whole(values: pa.Array) -> pa.Array:
    exact = pc.and_(pc.equal(pc.floor(values), values), pc.less_equal(pc.abs(values), 2.0**53))
    return only(values, exact).cast(pa.int64())


def only(values: pa.Array, chosen: pa.Array) -> pa.Array:
    return pc.if_else(chosen, values, None)


def _plain(cells: pa.Array, decimal: str) -> pa.Array:
    """The cells in the spelling that Arrow parses."""
    if pc.match_substring_regex(cells, "[０-９]").true_count:
        cells = pa.array([text and text.translate(NARROW) for text in cells.to_pylist()], pa.string())
    point, group = re.escape(decimal), f"[{SPACES}{',' if decimal == '.' else '.'}]"
    cells = pc.replace_substring_regex(cells, r"^[−–]\s*", "-")
    # Accountants' negatives: (12.5), 12.5- and -$12.5.
    # CAD001 and Pen 1 are no amounts.
    before = rf"^([-(]?)(?:{_SIGN}{_GAP}*|{_CODE}(?:{_GAP}+|(\d.*[.,]\d\d\)?$)))"
    cells = pc.replace_substring_regex(cells, rf"{before}|{_GAP}*(?:{CURRENCY}|%)(\)?)$", r"\1\2\3")
    cells = pc.replace_substring_regex(cells, r"(\d)[.,][-–—]+$", r"\1")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d)-$|^[−–](.*)$", r"-\1\2\3")
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    number = rf"^[-+]?({digits}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"
    cells = pc.replace_substring_regex(only(cells, pc.match_substring_regex(cells, number)), group, "")
    return pc.replace_substring(cells, ",", ".")
