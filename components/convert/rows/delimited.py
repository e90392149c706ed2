"""Reads CSV and its relatives. A file is cut into blocks of whole rows, which are parsed side by side."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tpuline.components.convert.decoding import open_text
from tpuline.components.convert.rows.batch import BLOCK, MAX_LINE, Batch, Block
from tpuline.components.convert.rows.dialect import Dialect, find_dialect
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

MAX_FOOTER = 20
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean)\s*:?")
# The parser is told the commonest markers, so that they do not cost a column its quick reading.
USUAL_MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?"]

Ragged = list[tuple[int, str]]
"""The number and the text of each row that has another width than the header."""


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    dialect = find_dialect(path, name, data)
    parse = partial(_parse, name, dialect, ["", *(USUAL_MISSING if data.missing is None else data.missing)])
    with open_text(path, data.encoding) as stream:
        for _ in range(dialect.header_line):
            stream.readline()
        line = dialect.header_line + 1
        block = _whole_rows(stream, name, line, dialect.separator)
        if not block.strip():
            raise BadInput(f"{name} has no rows below its header on line {dialect.header_line}. Add the data.")
        while block:
            lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            following = _whole_rows(stream, name, line + lines, dialect.separator)
            if len(following) < BLOCK // 16:  # The last block must hold all of a footer.
                yield partial(parse, block + following, line, None)
                return
            yield partial(parse, block, line, lines)
            block, line = following, line + lines


def _whole_rows(stream: TextIO, name: str, line: int, separator: str) -> bytes:
    text = stream.read(BLOCK)
    parts, size = [text + stream.readline(MAX_LINE)], 0
    if len(parts[0]) - text.rfind("\n") > MAX_LINE:
        line += text.count("\n")
        raise BadInput(f"{name}, line {line} is over the limit of {MAX_LINE >> 20} MB. Shorten it.")
    opened = inside = _open_quote(parts[0], separator)
    while inside is not None:
        parts.append(stream.readline(MAX_LINE))
        size += len(parts[-1])
        if not parts[-1] or size >= MAX_LINE:
            line += parts[0].count("\n", 0, opened)
            within = f" within the limit of {MAX_LINE >> 20} MB" if parts[-1] else ""
            raise BadInput(f"{name}, line {line}: a quote opens here, and does not close{within}. Close it.")
        inside = _open_quote(f'"{parts[-1]}', separator)
    return "".join(parts).encode()


def _open_quote(text: str, separator: str) -> int | None:
    """Where a quoted cell begins that the text does not close. A quote inside a plain cell, as in 5", opens none."""
    last = text.rfind('"')
    if last < 0 or (last > 0 and text[last - 1] not in f'{separator}\n"'):
        return None
    closed = re.match(rf'(?:[^"]++|(?<=[^{re.escape(separator)}\n])"|"(?:[^"]++|"")*+")*+', text)
    return closed.end() if closed and closed.end() < len(text) else None


def _parse(
    name: str,
    dialect: Dialect,
    missing: list[str],
    block: bytes,
    line: int,
    lines: int | None,
    hints: Mapping[str, pa.DataType],
) -> Batch:
    """`lines` is None for the last block, whose cells stay text so that a footer can be told."""
    if dialect.padded:
        block = re.sub(rb'(?<![^%b\n]) *("(?:[^"]++|"")*+")' % re.escape(dialect.separator).encode(), rb"\1", block)
    if lines:
        with suppress(pa.ArrowInvalid):
            parsed, ragged = _cells(block, dialect, missing, hints)
            if len(parsed) == lines:
                return _batch(name, dialect, parsed, np.arange(line, line + lines))
    parsed, ragged = _cells(block, dialect, missing, {})
    # Arrow numbers rows, good and ragged alike. A quoted line break makes a row longer than a line.
    good, heights = np.ones(len(parsed) + len(ragged), bool), np.ones(len(parsed) + len(ragged), np.int64)
    for row, text in ragged:
        good[row], heights[row] = False, 1 + text.count("\n")
    if b'"' in block:
        heights[good] += sum(pc.count_substring(cells, "\n").fill_null(0).to_numpy() for cells in parsed)
    starts = line + heights.cumsum() - heights
    batch = _batch(name, dialect, parsed, starts[good])
    if lines is None:
        _drop_footer(batch)
        below = sum(starts[row] > batch.lines.max(initial=0) for row, _ in ragged)
        footer = ragged[-below:] if 0 < below <= MAX_FOOTER and len(batch) else []
        ragged = [one for one in ragged if one not in footer or _like_a_row(one[1], dialect)]
    for row, text in ragged:
        _skip(batch, starts[row], text, dialect)
    return batch


def _cells(
    block: bytes, dialect: Dialect, missing: list[str], hints: Mapping[str, pa.DataType]
) -> tuple[pa.Table, Ragged]:
    ragged: Ragged = []

    def on_ragged(row: csv.InvalidRow) -> str:
        ragged.append((row.number - 1, row.text))
        return "skip"

    types = {str(index): hints.get(name, pa.string()) for index, name in enumerate(dialect.names)}
    parsed = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=list(types)),
        csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=types, null_values=missing, strings_can_be_null=True),
    )
    return parsed, ragged


def _batch(name: str, dialect: Dialect, parsed: pa.Table, lines: np.ndarray) -> Batch:
    whole = (cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in parsed)
    columns = {title: cells for title, cells in zip(dialect.names, whole, strict=True) if title}
    return Batch(name, columns, lines, separator=dialect.separator)


def _like_a_row(text: str, dialect: Dialect) -> bool:
    """A row that was cut off, and no remark."""
    return "\n" in text or bool(re.match(rf"[^ ]*{re.escape(dialect.separator)}|\W*\d", text))


def _skip(batch: Batch, line: int, text: str, dialect: Dialect) -> None:
    if text.count("\n") > MAX_FOOTER:
        raise BadInput(f"{batch.file}, line {line}: a quote opens here and takes in the lines below. Close it.")
    if text.strip(f" \t\x1a{dialect.separator}") and not text.startswith("#"):
        note = f"{batch.file}, line {line}: {text[:40]!r} does not have the header's {len(dialect.names)} cells"
        batch.skipped.add(1 + text.count("\n"), [note])


def _drop_footer(batch: Batch) -> None:
    """A spreadsheet pads its closing remarks and totals to the table's width, so they parse as rows."""
    end, labels = len(batch), next(iter(batch.columns.values()))
    for row in reversed(range(max(1, end - MAX_FOOTER), end)):
        first, *rest = ((cells[row].as_py() or "").strip() for cells in batch.columns.values())
        remark = rest and not any(rest) and re.search(r"^#|[^\W\d]{2}.*[ :]", first)
        total = rest and TOTAL.fullmatch(first) and pc.index(labels, labels[row]).as_py() == row
        if not (remark or total or not any([first, *rest])):
            break
        end = row
    batch.keep(np.arange(len(batch)) < end)
