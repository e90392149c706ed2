"""The ways in which a column of cells can be read."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.components.convert.binary import absent
from tpuline.components.convert.rows.dates import TIME, read_times
from tpuline.components.convert.rows.numbers import finite, only, read_floats, read_integers, whole

MISSING = ["na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"]
# These can name a category, but never a number or a date.
NO_NUMBER = ["none", "nil", "nat", "n.a.", "missing", "unknown", "-", "--", "–", "—", ".", "..", "...", "-nan"]
BOOLEANS = pa.array(["false", "true"])


class Reading(NamedTuple):
    type: Literal["integer", "float", "time", "boolean", "text"]
    convention: str = ""
    """The decimal mark, or the order of a date."""


TEXT = Reading("text")


def read_cells(cells: pa.Array, reading: Reading, missing: Sequence[str] | None) -> tuple[pa.Array, np.ndarray]:
    """The values, and which cells hold something that this reading cannot take. Text is dictionary-encoded."""
    if reading.type == "text":
        return _categories(cells.cast(pa.string()), missing), np.zeros(len(cells), bool)
    if (values := read_plainly(cells, reading, missing)) is None:
        distinct = cells.cast(pa.string()).dictionary_encode()
        tidy = tidied(distinct.dictionary, missing, NO_NUMBER)
        values = read_tidy(tidy, reading)
        return values.take(distinct.indices), absent(values.take(distinct.indices)) & ~absent(
            tidy.take(distinct.indices)
        )
    return values, np.zeros(len(cells), bool)


def read_plainly(cells: pa.Array, reading: Reading, missing: Sequence[str] | None) -> pa.Array | None:
    """The quick way, by one cast, or None unless that takes every cell."""
    textual = pa.types.is_string(cells.type)
    if missing and (not textual or tidied(cells, missing).null_count > cells.null_count):
        return None
    with suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so a few cells go first.
        for part in cells[:16], cells:
            if reading.type == "integer":
                values = part.cast(pa.int64())
            elif reading.type == "float" and (reading.convention == "." or not textual):
                values = finite(part.cast(pa.float64(), safe=False))
            elif reading.type == "time" and textual:
                values = part.cast(TIME)
            else:
                return None
        return values if values.null_count == cells.null_count else None
    return None


def read_tidy(cells: pa.Array, reading: Reading) -> pa.Array:
    if reading.type == "boolean":
        return pa.DictionaryArray.from_arrays(pc.index_in(pc.utf8_lower(cells), BOOLEANS), BOOLEANS)
    if reading == ("time", "unix"):
        seconds = read_floats(cells, ".")
        return whole(pc.round(pc.multiply(seconds, 1e6))).cast(TIME)
    return {"integer": read_integers, "float": read_floats, "time": read_times}[reading.type](cells, reading.convention)


def tidied(cells: pa.Array, missing: Sequence[str] | None, also: Sequence[str] = ()) -> pa.Array:
    """Trimmed, and null for each marker of a missing value."""
    markers = ["", *(marker.strip().lower() for marker in ([*MISSING, *also] if missing is None else missing))]
    cells = pc.utf8_trim_whitespace(cells)
    marked = pc.is_in(pc.utf8_lower(cells), pa.array(markers))
    return only(cells, pc.invert(marked)) if marked.true_count else cells


def _categories(cells: pa.Array, missing: Sequence[str] | None) -> pa.DictionaryArray:
    values = cells.dictionary_encode()
    tidy = tidied(values.dictionary, missing)
    return values if tidy.equals(values.dictionary) else tidy.take(values.indices).dictionary_encode()
