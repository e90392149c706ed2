"""Turns the typed columns of Parquet and JSON into cells: text, whole numbers or floats."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tpuline.components.convert.rows.numbers import only


def as_cells(table: pa.Table) -> dict[str, pa.Array]:
    """A nested field becomes a column named `outer.inner`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    columns = zip(table.column_names, table.columns, strict=True)
    return {" ".join(name.split()): _cells(values.combine_chunks()) for name, values in columns if name.strip()}


def as_text(values: list[object]) -> pa.Array:
    texts = (value if value is None or isinstance(value, str) else json.dumps(value, default=str) for value in values)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _cells(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        return only(values, pc.invert(pc.is_nan(values)))
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"), safe=False)
    for kind in [pa.int64(), pa.string()] if pa.types.is_integer(values.type) else [pa.string()]:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(kind)
    return as_text(values.to_pylist())
