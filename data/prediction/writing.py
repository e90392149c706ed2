"""Writes any number of rows as CSV, JSON Lines or Parquet. The file appears whole, or not at all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet
from pydantic_core import to_json

from tpuline.cloud.storage.opening import open_bucket
from tpuline.data.rows.batch import as_text
from tpuline.job.errors import BadInput

Row = dict[str, Any]
Batches = Iterator[list[Row]]

BATCH_BYTES = 2**22
"""Of the rows that are held at once, as JSON."""
FORMULA, SIGNED_NUMBER = r"^\s*[-+=@]", r"^\s*[-+][\d.,]*([eE][-+]?\d+)?%?\s*$"


def write_rows(rows: Iterable[Row], address: str, tell: Callable[[int], None]) -> int:
    """To a path or a gs:// address, whose ending names the format. Returns how many there were."""
    folder, slash, name = address.rpartition("/")
    packed = name.lower().endswith(".gz")
    write = WRITERS.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
    if write is None or (packed and write is _parquet) or Path(address).is_dir():
        raise BadInput(
            f"--out: {address} does not name a file of a known format. End its name in .csv, .jsonl or .parquet."
        )
    if "://" in address and not address.startswith("gs://"):
        raise BadInput(f"--out: {address} cannot be written. Give a path, or a gs:// address.")
    written = 0

    def batches(rows: Iterator[Row]) -> Batches:
        nonlocal written
        for first in rows:
            yield (batch := [first, *islice(rows, BATCH_BYTES // len(to_json(first)))])
            tell(written := written + len(batch))

    with open_bucket(folder + slash).filling(name) as file:
        write(batches(iter(rows)), file, "gzip" if packed else None)
    return written


def _json_lines(batches: Batches, file: Path, compression: str | None) -> None:
    with pa.output_stream(file, compression) as stream:
        for batch in batches:
            stream.write(b"".join(to_json(row, inf_nan_mode="null") + b"\n" for row in batch))


def _csv(batches: Batches, file: Path, compression: str | None) -> None:
    with pa.output_stream(file, compression) as stream:
        for number, table in enumerate(_tables(batches)):
            cells = [as_text(each.to_pylist()) if pa.types.is_nested(each.type) else each for each in table]
            names = _inert(pa.array(table.column_names)).to_pylist()
            csv.write_csv(pa.table([*map(_inert, cells)], names), stream, csv.WriteOptions(include_header=not number))


def _inert(cells: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that begins like a formula, quoted or not, and shows one after an apostrophe."""
    if not pa.types.is_string(cells.type):
        return cells
    risky = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, SIGNED_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)


def _parquet(batches: Batches, file: Path, compression: None) -> None:
    """A file has one type for a column. Should later rows need a wider one, those so far are written again."""
    with ExitStack() as opened:
        writer = None
        for table in _tables(batches):
            if writer is None:
                writer = opened.enter_context(parquet.ParquetWriter(file, table.schema))
            elif (wider := pa.schema(map(_wider, writer.schema, table.schema))) != writer.schema:
                writer.close()
                with parquet.ParquetFile(file) as earlier:
                    file.unlink()
                    writer = opened.enter_context(parquet.ParquetWriter(file, wider))
                    for group in range(earlier.num_row_groups):
                        writer.write_table(earlier.read_row_group(group).cast(wider, safe=False))
            writer.write_table(table.cast(writer.schema, safe=False))


def _wider(one: pa.Field, other: pa.Field) -> pa.Field:
    with suppress(pa.ArrowTypeError):
        return pa.unify_schemas([pa.schema([one]), pa.schema([other])], promote_options="permissive")[0]
    return one.with_type(pa.string())


def _tables(batches: Batches) -> Iterator[pa.Table]:
    """All with the columns of the first."""
    names = None
    for batch in batches:
        columns = dict(_columns(batch))
        names = names or list(columns)
        yield pa.table({name: columns.get(name, pa.nulls(len(batch))) for name in names})


def _columns(rows: list[Row], prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    """A nested field becomes a column named `outer.inner`."""
    for key in dict.fromkeys(chain.from_iterable(rows)):
        values: list[Any] = [row.get(key) for row in rows]
        if isinstance(values[0], dict) and all(isinstance(value, dict) for value in values):
            yield from _columns(values, f"{prefix}{key}.")
            continue
        try:
            yield f"{prefix}{key}", pa.array(values)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # One file's ids are numbers, and the next one's are text.
            yield f"{prefix}{key}", as_text(values)


WRITERS: dict[str, Callable[[Batches, Path, Any], None]] = {
    ".csv": _csv,
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
    **dict.fromkeys([".parquet", ".pq"], _parquet),
}
