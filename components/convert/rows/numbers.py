"""Numbers as people write them. A cell that is no number reads as null."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

FLOAT32_MAX = 3.4028234e38
UNITS = r"^[$€£¥₹]\s*|\s*[$€£¥₹%]$"
SPACES = " \u00a0\u202f'’_"


def read_floats(cells: pa.Array, decimal: str) -> pa.Array:
    return finite(_plain(cells, decimal).cast(pa.float64()))


def read_integers(cells: pa.Array, decimal: str) -> pa.Array:
    plain = pc.replace_substring_regex(_plain(cells, decimal), r"^\+|(\d)\.0*$", r"\1")
    # Digits go straight to int64, since a float would round those beyond 2**53.
    digits = only(plain, pc.match_substring_regex(plain, r"^-?\d{1,19}$"))
    with suppress(pa.ArrowInvalid):
        return pc.coalesce(digits.cast(pa.int64()), whole(plain.cast(pa.float64())))
    return whole(plain.cast(pa.float64()))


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
    point, group = re.escape(decimal), f"[{SPACES}{',' if decimal == '.' else '.'}]"
    cells = pc.replace_substring_regex(cells, r"^[−–]\s*", "-")
    # Accountants' negatives: (12.5), 12.5- and -$12.5.
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d)-$|^-[$€£¥₹](.*)$", r"-\1\2\3")
    cells = pc.replace_substring_regex(cells, UNITS, "")
    cells = pc.replace_substring_regex(cells, r"^-[$€£¥₹]", "-")
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    number = rf"^[-+]?({digits}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"
    cells = pc.replace_substring_regex(only(cells, pc.match_substring_regex(cells, number)), group, "")
    return pc.replace_substring(cells, ",", ".")
