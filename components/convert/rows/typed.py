"""From files of rows to batches of typed values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import absent
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.rows.batch import Batch, Block, folded
from tpuline.components.convert.rows.cells import Reading, read_cells
from tpuline.components.convert.rows.files import named_columns, read_source, respell
from tpuline.components.convert.rows.survey import Ambiguous, survey
from tpuline.components.convert.sources import SourceFile
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput, suggest

Result = TypeVar("Result")

EXPECTED = {"integer": "a whole number", "float": "a number", "time": "a date", "boolean": "true or false"}


@dataclass(frozen=True)
class Schema:
    data: Data
    readings: Mapping[str, Reading]

    @property
    def types(self) -> dict[str, ColumnType]:
        return {
            name: self.data.types.get(name) or ("category" if reading.type == "boolean" else reading.type)
            for name, reading in self.readings.items()
        }

    @property
    def hints(self) -> dict[str, pa.DataType]:
        """For the columns that Arrow's parser reads as their reading does."""
        plain = {
            Reading("integer", "."): pa.int64(),
            Reading("integer", ","): pa.int64(),
            Reading("float", "."): pa.float64(),
        }
        return {
            name: plain[reading]
            for name, reading in self.readings.items()
            if reading in plain and not self.data.missing
        }

    def apply(self, batch: Batch, *, keep_empty: bool = False) -> tuple[np.ndarray, set[str]]:
        """Types a batch in place, and drops its empty rows. An unreadable cell becomes a missing value.

        Returns the rows with such a cell in a column that the job uses, and the columns whose reading is in doubt.
        """
        respell(batch, {folded(name): name for name in self.readings})
        named = named_columns(self.data)
        require(batch, named)
        doubted = set(batch.columns) - set(self.readings)
        bad, empty = np.zeros(len(batch), bool), np.full(len(batch), not keep_empty)
        columns = {}
        for name, reading in self.readings.items():
            cells = batch.columns[name] if name in batch.columns else pa.nulls(len(batch), pa.string())
            columns[name], unreadable = read_cells(cells, reading, self.data.missing)
            empty &= absent(columns[name]) & ~unreadable
            if unreadable.any():
                doubted.add(name)
                if not self.data.features or name in named:
                    rows = np.flatnonzero(unreadable & ~bad)
                    batch.skipped.add(len(rows), (_note(batch, int(row), name, cells, reading) for row in rows))
                    bad |= unreadable
        batch.columns = columns
        batch.keep(~empty)
        return bad[~empty], doubted


def require(batch: Batch, named: Mapping[str, str]) -> None:
    for name, key in named.items():
        if name not in batch.columns:
            raise BadInput(f"{batch.file} has no column '{name}' (data.{key}). {suggest(name, batch.columns)}")


def blocks(files: list[SourceFile], data: Data) -> Iterator[Block]:
    return (block for file in files for block in read_source(file, data))


def _batches(files: list[SourceFile], data: Data) -> Iterator[Batch]:
    return ordered_map(lambda block: block({}), blocks(files, data))


def with_schema(files: list[SourceFile], data: Data, attempt: Callable[[Schema], tuple[Result, set[str]]]) -> Result:
    """Makes one pass with the readings that the first batch suggests.

    `attempt` also returns the columns that it came to doubt. Only then is the whole source surveyed, and only
    if that changes a reading is the pass made again.
    """
    first = next(blocks(files, data))({})
    require(first, named_columns(data))
    try:
        readings = survey([first], data)
    except Ambiguous:
        readings = survey(_batches(files, data), data)
    result, doubted = attempt(Schema(data, readings))
    if doubted and (revised := readings | survey(_batches(files, data), data, set(readings) - doubted)) != readings:
        result, _ = attempt(Schema(data, revised))
    return result


def advice(doubted: set[str]) -> str:
    return f"If '{min(doubted)}' has another type, give it in data.types." if doubted else ""


def _note(batch: Batch, row: int, name: str, cells: pa.Array, reading: Reading) -> str:
    return f"{batch.place(row)}: {str(cells[row].as_py())[:40]!r} in '{name}' is not {EXPECTED[reading.type]}"
