"""Reads CSV and its relatives. A file is cut into blocks of whole rows, which are parsed side by side."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tpuline.data.conversion import Findings
from tpuline.data.decoding import open_text
from tpuline.data.rows.batch import BLOCK, MAX_LINE, Batch, Block
from tpuline.data.rows.cells import USUAL_MISSING
from tpuline.data.rows.dialect import Dialect, find_dialect
from tpuline.data.rows.lines import (
    has_leading_zero,
    has_loose_quote,
    open_quote,
    quote_strays,
    swallows_rows,
    tabbed,
    without_blank_lines,
)
from tpuline.job.data import Data
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

MAX_FOOTER = 20
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean)\s*:?")

Ragged = list[tuple[int, str]]
"""The number and the text of each row that has another width than the header."""


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    dialect = find_dialect(path, name, data)
    parse = partial(_parse, name, dialect, USUAL_MISSING if data.missing is None else ["", *data.missing])
    with open_text(path, data.encoding) as stream:
        for _ in range(dialect.header_line):
            stream.readline()
        line = dialect.header_line + 1
        block = _whole_rows(stream, name, line, dialect)
        if not block.strip():
            raise BadInput(f"{name} has no rows below its header on line {dialect.header_line}. Add the data.")
        while block:
            lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            following = _whole_rows(stream, name, line + lines, dialect)
            if len(following) < BLOCK // 16:  # The last block must hold all of a footer.
                yield partial(parse, block + following, line, None)
                return
            yield partial(parse, block, line, lines)
            block, line = following, line + lines


def _whole_rows(stream: TextIO, name: str, line: int, dialect: Dialect) -> bytes:
    text = stream.read(BLOCK)
    parts, size = [text + stream.readline(MAX_LINE)], 0
    if len(parts[0]) - text.rfind("\n") > MAX_LINE:
        line += text.count("\n")
        raise BadInput(f"{name}, line {line} is over the limit of {MAX_LINE >> 20} MB. Shorten it.")
    opened = inside = open_quote(parts[0], dialect.separator)
    while inside is not None:
        parts.append(stream.readline(MAX_LINE))
        size += len(parts[-1])
        if dialect.separator == "\t" and size < MAX_LINE and _follows_a_stray_quote(parts[-1], dialect):
            break
        if not parts[-1] or size >= MAX_LINE:
            line += parts[0].count("\n", 0, opened)
            within = f" within the limit of {MAX_LINE >> 20} MB" if parts[-1] else ""
            raise BadInput(f"{name}, line {line}: a quote opens here, and does not close{within}. Close it.")
        inside = open_quote(f'"{parts[-1]}', dialect.separator)
    return "".join(parts).encode()


def _follows_a_stray_quote(line: str, dialect: Dialect) -> bool:
    """The end of the file, or a row of its own, where the rest of a quoted cell should be."""
    return not line or ('"' not in line and line.count("\t") == len(dialect.names) - 1 > 0)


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
    separator, width = dialect.separator, len(dialect.names)
    line_of: Callable[[np.ndarray], np.ndarray] = partial(np.add, line)
    # The parser would make a null of every column for a blank line, so that a few could fill memory.
    if not lines or not hints or lines * max(width, 5) > 2 * len(block):
        block, line_of = without_blank_lines(block, separator, line)
    if dialect.gap:
        block = tabbed(block, dialect.gap)
    if dialect.padded:
        block = re.sub(rb'(?<![^%b\n]) *("(?:[^"]++|"")*+")' % re.escape(separator).encode(), rb"\1", block)
    stray = None
    if separator == "\t" and has_loose_quote(block):
        block, stray = quote_strays(block, separator, width)
    if lines and stray is None:
        if pa.int64() in hints.values() and has_leading_zero(block, separator):
            hints = {column: kind for column, kind in hints.items() if kind != pa.int64()}
        with suppress(pa.ArrowInvalid):
            parsed, ragged = _cells(block, dialect, missing, hints)
            if len(parsed) == lines:
                return _batch(name, dialect, parsed, np.arange(line, line + lines))
    parsed, ragged = _cells(block, dialect, missing, {})
    breaks = _line_breaks(parsed) if b'"' in block else {}
    if separator != "\t" and any(swallows_rows(parsed[key], count, separator, width) for key, count in breaks.items()):
        block, stray = quote_strays(block, separator, width)
        parsed, ragged = _cells(block, dialect, missing, {})
        breaks = _line_breaks(parsed)
    # Arrow numbers rows, good and ragged alike. A quoted line break makes a row longer than a line.
    good, heights = np.ones(len(parsed) + len(ragged), bool), np.ones(len(parsed) + len(ragged), np.int64)
    for row, text in ragged:
        good[row], heights[row] = False, 1 + text.count("\n")
    heights[good] += sum(breaks.values())
    starts = line_of(heights.cumsum() - heights)
    batch = _batch(name, dialect, parsed, starts[good])
    if stray is not None:
        batch.findings.warnings["stray quote"] = Problem(
            where=f"{name}, line {line_of(np.array(stray))}",
            why="A quote here encloses no cell, so it and others like it were read as part of the text.",
            fix="If it does open a cell, close it at the cell's end, and double the quotes within.",
        )
    if lines is None:
        _drop_footer(batch)
        below = sum(starts[row] > batch.lines.max(initial=0) for row, _ in ragged)
        footer = ragged[-below:] if 0 < below <= MAX_FOOTER and len(batch) else []
        ragged = [one for one in ragged if one not in footer or _like_a_row(one[1], dialect)]
    for row, text in ragged:
        _skip(batch, starts[row], text, dialect)
    return batch


def _line_breaks(parsed: pa.Table) -> dict[str, np.ndarray]:
    """In each cell of the columns that have any."""
    counts = {key: pc.count_substring(parsed[key], "\n").to_numpy() for key in parsed.column_names}
    return {key: count for key, count in counts.items() if count.any()}


def _cells(
    block: bytes, dialect: Dialect, missing: list[str], hints: Mapping[str, pa.DataType]
) -> tuple[pa.Table, Ragged]:
    ragged: Ragged = []

    def on_ragged(row: csv.InvalidRow) -> str:
        ragged.append((row.number - 1, row.text))
        return "skip"

    types = {str(index): hints.get(name, pa.string()) for index, name in enumerate(dialect.columns)}
    if not block:
        return pa.schema(types).empty_table(), ragged
    parsed = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=list(types)),
        csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=types, null_values=missing, strings_can_be_null=False),
    )
    return parsed, ragged


def _batch(name: str, dialect: Dialect, parsed: pa.Table, lines: np.ndarray) -> Batch:
    whole = (cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in parsed)
    # A separator at the end of each line leaves a column with no name and nothing in it.
    named = zip(dialect.names, dialect.columns, whole, strict=True)
    columns = {title: cells for own, title, cells in named if own or _holds_anything(cells)}
    return Batch(name, columns, lines, separator=dialect.separator, findings=Findings(warnings=dict(dialect.warnings)))


def _holds_anything(cells: pa.Array) -> bool:
    return bool(pc.match_substring_regex(cells.cast(pa.string()), r"\S").true_count)


def _like_a_row(text: str, dialect: Dialect) -> bool:
    """A row that was cut off, and no remark."""
    text = text.replace("\t", " ") if dialect.gap else text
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
