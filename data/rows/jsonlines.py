"""Reads JSON Lines as batches of cells. Arrow parses each block, unless it has a bad line or mixed types."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from tpuline.data.decoding import text_lines
from tpuline.data.rows.batch import (
    BLOCK,
    MAX_BLANK_LINES,
    MAX_COLUMNS,
    MAX_LINE,
    Batch,
    Block,
    as_cells,
    as_text,
    folded,
    unmistakable,
)
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

# Arrow keeps a column for every key of a block, and recurses into nesting with no limit of its own.
MAX_CELLS = 20_000_000
MAX_BRACKETS = 200


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    empty = True
    for lines in line_blocks(path, name, data.encoding):
        if empty and re.match(r"\[|\{$", next(iter(lines.values()))):
            raise BadInput(
                f"{name} is one JSON document, not JSON Lines. Write one object a line, as `jq -c '.[]'` does."
            )
        empty = False
        yield partial(_parse, name, lines)
    if empty:
        raise BadInput(f"{name} is empty. Add one JSON object a line.")


def line_blocks(path: Path, name: str, encoding: str) -> Iterator[dict[int, str]]:
    """Lines by number, without the empty ones."""
    lines, size, filled = {}, 0, 0
    for number, line in enumerate(text_lines(path, name, encoding, MAX_LINE), 1):
        if len(line) == MAX_LINE:
            raise BadInput(f"{name}, line {number} is over the limit of {MAX_LINE >> 20} MB. Write one row a line.")
        if line := line.strip():
            lines[number], filled = line, number
            size += len(line)
        elif number - filled > MAX_BLANK_LINES:
            raise BadInput(f"{name}, line {filled + 1}: over {MAX_BLANK_LINES:,} blank lines follow. Remove them.")
        if size > BLOCK:
            yield lines
            lines, size = {}, 0
    if lines:
        yield lines


def _parse(name: str, lines: dict[int, str], hints: object) -> Batch:
    return _at_once(name, lines) or _line_by_line(name, lines)


def _at_once(name: str, lines: dict[int, str]) -> Batch | None:
    if any(line[0] != "{" or line.count("[") + line.count("{") > MAX_BRACKETS for line in lines.values()):
        return None
    block = "\n".join(lines.values()).encode()
    options = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    with suppress(pa.ArrowInvalid, ValueError):
        # With the first line's keys alone, so that keys which differ in every line cannot fill memory.
        first = arrow_json.read_json(pa.BufferReader(next(iter(lines.values())).encode()), options).schema
        parsing = arrow_json.ParseOptions(pa.schema(map(_widened, first)), unexpected_field_behavior="error")
        table = arrow_json.read_json(pa.BufferReader(block), options, parsing)
        if len(table) == len(lines):
            return Batch(name, as_cells(table), np.fromiter(lines, np.int64))
    return None


def _widened(field: pa.Field) -> pa.Field:
    """Dates stay text, to be read like any other file's."""
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) or pa.types.is_null(field.type) else field


def _line_by_line(name: str, lines: dict[int, str]) -> Batch:
    batch, rows = Batch(name, {}, np.empty(0)), {}
    for number, line in lines.items():
        try:
            rows[number] = dict(_flat(json.loads(line.removesuffix(","))))
        except (ValueError, AttributeError, RecursionError):
            if not line.startswith(("#", "//")):
                batch.skipped.add(1, [f"{name}, line {number}: {line[:40]!r} is not a JSON object"])
    keys = _respell(rows)
    if len(keys) > MAX_COLUMNS or len(keys) * len(rows) > MAX_CELLS:
        raise BadInput(
            f"{name}: {len(keys):,} keys in {len(rows):,} lines are too many. Give every line the same keys."
        )
    if not keys:
        raise BadInput(f"{name}, line {min(lines)}: no JSON object with a key begins here. Write one object a line.")
    batch.columns = as_cells(pa.table({key: _column([row.get(key) for row in rows.values()]) for key in keys}))
    batch.lines = np.fromiter(rows, np.int64)
    return batch


def _respell(rows: dict[int, dict[str, Any]]) -> dict[str, None]:
    """Gives a key that lines spell in several ways its first spelling, and returns the keys."""
    first: dict[str, str] = {}
    for key in dict.fromkeys(key for row in rows.values() for key in row):
        if (spelling := first.setdefault(folded(key), key)) != key:
            for row in rows.values():
                if key in row and spelling not in row:
                    row[spelling] = row.pop(key)
    return dict.fromkeys(key for row in rows.values() for key in row)


def _flat(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key.encode(errors="replace").decode(), value


def _column(values: list[Any]) -> pa.Array:
    if all(type(value) in (int, float) for value in values if value is not None):
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(values)
    return as_text([unmistakable(value) if type(value) is float and value == value else value for value in values])
