"""Reads Parquet as batches of cells."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from tpuline.data.arrays import absent, numbers_of
from tpuline.data.decoding import marked_as, open_bytes
from tpuline.data.rows.batch import BLOCK, Batch, Block, as_cells, folded
from tpuline.data.rows.numbered_times import are_recent
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

MAX_ROWS = 32_768
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
"""Some writers store strings as plain bytes."""
PANDAS_INDEX = re.compile(r"__index_level_\d+__")
"""What pandas calls an index that has no name."""
PERIOD = re.compile(r"period\[(Y|A|Q|M|W|D|h|H|min|T|s|S)\b")
PERIODS = {
    **dict.fromkeys("YA", ("Y", 1, 0)),
    **{"Q": ("M", 3, 0), "M": ("M", 1, 0), "W": ("D", 7, -10), "D": ("D", 1, 0)},
    **dict.fromkeys("hH", ("h", 1, 0)),
    **dict.fromkeys(["min", "T"], ("m", 1, 0)),
    **dict.fromkeys("sS", ("s", 1, 0)),
}
"""pandas stores a period as its number. For each kind: a unit, how many of it one has, and where number 0 begins."""


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    # As nanoseconds, Spark's old timestamps would end in 2262, and 9999-12-31 would wrap round.
    options = {"buffer_size": BLOCK // 8, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    with _unpacked(path) as source, ParquetFile(source, **options) as file:
        rows = file.metadata.num_rows
        if not rows:
            raise BadInput(f"{name} has no rows. Add the data.")
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        row = 1
        for part in file.iter_batches(max(1, min(MAX_ROWS, BLOCK * rows // max(size, 1))), use_threads=False):
            yield partial(_batch, name, part, row, data.kind == "timeseries")
            row += len(part)


@contextmanager
def _unpacked(path: Path) -> Iterator[Path | IO[bytes]]:
    """Parquet is read from its end, and gzip only from its start."""
    if marked_as(path) != "gzip":
        yield path
        return
    with open_bytes(path) as stream, TemporaryFile() as file:
        if (magic := stream.read(4)) != b"PAR1":
            raise OSError("it is not a Parquet file")
        file.write(magic)
        shutil.copyfileobj(stream, file)
        yield file


def _batch(name: str, part: pa.RecordBatch, row: int, series: bool, hints: object) -> Batch:
    metadata = part.schema.pandas_metadata or {}
    described = {each.get("field_name"): each for each in metadata.get("columns", ())}
    names, columns, declared = [], [], set[str]()
    for title, values in zip(part.column_names, part.columns, strict=True):
        pandas = described.get(title, {})
        if period := PERIOD.match(pandas.get("numpy_type") or ""):
            values = _period_starts(getattr(values, "storage", values), *PERIODS[period[1]])
        if PANDAS_INDEX.fullmatch(title):
            # Mostly it only numbers the rows. A series' may be its time, or name it.
            counts = pa.types.is_integer(values.type) and not are_recent(numbers_of(values)).any()
            if not pa.types.is_temporal(values.type) and (counts or not series):
                continue
            title = "index"
        categorical = pandas.get("pandas_type") == "categorical"
        declared.update(map(folded, [title] if categorical else _text_columns(title, values.type)))
        names.append(title)
        columns.append(values)
    for index in metadata.get("index_columns", ()) if series else ():
        if isinstance(index, dict) and index["name"]:  # A range, of which only the ends are stored.
            names.append(str(index["name"]))
            columns.append(pa.array(index["start"] + index["step"] * np.arange(row - 1, row - 1 + len(part))))
    cells = as_cells(pa.table(columns, names))
    return Batch(name, cells, np.arange(row, row + len(part)), unit="row", declared=declared)


def _text_columns(name: str, kind: pa.DataType) -> list[str]:
    if pa.types.is_struct(kind):
        return [column for field in kind for column in _text_columns(f"{name}.{field.name}", field.type)]
    return [name] if kind in TEXT_TYPES or pa.types.is_dictionary(kind) else []


def _period_starts(numbers: pa.Array, unit: str, length: int, first: int) -> pa.Array:
    starts = (numbers_of(numbers) * length + first).astype(f"datetime64[{unit}]").astype("datetime64[us]")
    return pa.array(starts, mask=absent(numbers))
