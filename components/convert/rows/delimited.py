"""Reads CSV and its relatives as batches of text cells."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tpuline.components.convert.binary import absent, bytes_of
from tpuline.components.convert.decoding import open_bytes
from tpuline.components.convert.rows.batch import MAX_LINE, Batch
from tpuline.components.convert.rows.dialect import Dialect, find_dialect
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

MAX_FOOTER = 20
MAX_RAGGED = 200_000
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean)\s*:?")


def read(path: Path, name: str, data: Data) -> Iterator[Batch]:
    dialect = find_dialect(path, name, data)
    ragged: deque[tuple[int, str]] = deque()
    last = None
    row, breaks = dialect.header_line + 1, 0
    for parsed in _parse(path, name, data, dialect, ragged):
        # Arrow numbers rows, good and ragged alike. A quoted line break makes a row longer than a line.
        rows = np.arange(row, row + len(parsed) + len(ragged))
        rows = rows[~np.isin(rows, [number for number, _ in list(ragged)])][: len(parsed)]
        if not len(rows):
            continue
        inner = _line_breaks(parsed)
        columns = {title: cells for title, cells in zip(dialect.names, parsed.columns, strict=True) if title}
        batch = Batch(name, columns, rows + breaks + inner.cumsum() - inner, separator=dialect.separator)
        # What lies below the last filled row may yet prove to be a footer.
        filled = rows[~np.all([absent(cells) for cells in parsed.columns], axis=0)] if ragged else rows
        while ragged and ragged[0][0] < filled.max(initial=0):
            number, text = ragged.popleft()
            _skip(batch, number + breaks + int(inner[: np.searchsorted(rows, number)].sum()), text, dialect)
        row, breaks = int(rows[-1]) + 1, breaks + int(inner.sum())
        if last is not None:
            yield last
        last = batch
    if last is None:
        raise BadInput(f"{name} has no rows below its header on line {dialect.header_line}. Add the data.")
    _drop_footer(last)
    for number, text in ragged:
        if len(ragged) > MAX_FOOTER or "\n" in text or re.match(rf"[^ ]*{re.escape(dialect.separator)}|\W*\d", text):
            _skip(last, number + breaks, text, dialect)
    yield last


def _parse(
    path: Path, name: str, data: Data, dialect: Dialect, ragged: deque[tuple[int, str]]
) -> Iterator[pa.RecordBatch]:
    def on_ragged(row: csv.InvalidRow) -> str:
        ragged.append((row.number, row.text[:200]))
        return "skip" if len(ragged) < MAX_RAGGED else "error"

    keys = [str(index) for index in range(len(dialect.names))]
    try:
        with open_bytes(path) as stream:
            yield from csv.open_csv(
                stream,
                csv.ReadOptions(
                    use_threads=False,
                    block_size=MAX_LINE,
                    skip_rows=dialect.header_line,
                    column_names=keys,
                    encoding=data.encoding,
                ),
                csv.ParseOptions(
                    delimiter=dialect.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(keys, pa.string()),
                    null_values=["", *(["NA"] if data.missing is None else data.missing)],
                    strings_can_be_null=True,
                ),
            )
    except pa.ArrowInvalid as error:
        if len(ragged) >= MAX_RAGGED:
            raise BadInput(
                f"{name}: from about line {ragged[0][0]}, {MAX_RAGGED:,} rows do not have the header's {len(keys)} cells. "
                "Mend the header, or set data.separator."
            ) from None
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        if "straddl" in str(error):
            raise BadInput(
                f"{name} has a row of over {MAX_LINE >> 20} MB, which is the limit. Look for a quote that never closes."
            ) from None
        if "Empty CSV" not in str(error):
            raise


def _line_breaks(parsed: pa.RecordBatch) -> np.ndarray:
    breaks = np.zeros(len(parsed), np.int64)
    for cells in parsed.columns:
        if (bytes_of(cells) == ord("\n")).any():
            breaks += pc.count_substring(cells, "\n").fill_null(0).to_numpy()
    return breaks


def _skip(batch: Batch, line: int, text: str, dialect: Dialect) -> None:
    if "\n" in text and text.count('"') % 2:
        raise BadInput(f"{batch.file}, line {line}: a quote opens here and takes in the lines below. Close it.")
    if text.strip(f" \t\x1a{dialect.separator}") and not text.startswith("#"):
        note = f"{batch.file}, line {line}: {text[:40]!r} does not have the header's {len(dialect.names)} cells"
        batch.skipped.add(1, [note])


def _drop_footer(batch: Batch) -> None:
    """A spreadsheet pads its closing remarks and totals to the table's width, so they parse as rows."""
    end = len(batch)
    for row in reversed(range(max(1, end - MAX_FOOTER), end)):
        first, *rest = ((cells[row].as_py() or "").strip() for cells in batch.columns.values())
        remark = rest and not any(rest) and re.search(r"^#|[^\W\d]{2}.*[ :]", first)
        if not (remark or (rest and TOTAL.fullmatch(first)) or not any([first, *rest])):
            break
        end = row
    batch.keep(np.arange(len(batch)) < end)
