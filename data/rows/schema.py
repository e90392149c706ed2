"""From files of rows to batches of typed values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent
from tpuline.data.conversion import Findings
from tpuline.data.parallel import ordered_map
from tpuline.data.rows.batch import Batch, Block, folded
from tpuline.data.rows.cells import Reading, read_cells
from tpuline.data.rows.files import named_columns, read_source, require, respell
from tpuline.data.rows.inference import Ambiguous, infer_readings
from tpuline.data.rows.special import Plain, Special, count_signs, explain, hashed, read_special, special_cases
from tpuline.data.sources import SourceFile
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput
from tpuline.job.verdict import Problem

Result = TypeVar("Result")

EXPECTED = {"integer": "a whole number", "float": "a number", "time": "a date", "boolean": "true or false"}
MISSPELT = 0.75
FIRST_ROWS = 2048
"""How many rows suggest the special cases. Should all the rows say otherwise, the source is read again."""


@dataclass(frozen=True)
class Schema:
    data: Data
    readings: Mapping[str, Reading]
    special: Mapping[str, Special] = field(default_factory=dict)

    @property
    def types(self) -> dict[str, ColumnType]:
        inferred: dict[str, ColumnType] = {
            name: "category" if reading.type == "boolean" else reading.type for name, reading in self.readings.items()
        }
        inferred |= {name: special.type for name, special in self.special.items()}
        return {name: self.data.types.get(name, kind) for name, kind in inferred.items()}

    @property
    def hints(self) -> dict[str, pa.DataType]:
        """Text, but for the columns that Arrow's parser reads as their reading does."""
        plain = {
            Reading("integer", "."): pa.int64(),
            Reading("integer", ","): pa.int64(),
            Reading("float", "."): pa.float64(),
        }
        return {
            name: pa.string() if self.data.missing or name in self.special else plain.get(reading, pa.string())
            for name, reading in self.readings.items()
        }

    def refined(self, findings: Findings) -> "Schema":
        return replace(self, special=special_cases(self.data, self.readings, findings))

    def apply(self, batch: Batch, *, keep_empty: bool = False) -> np.ndarray:
        """Types a batch in place, and drops its empty rows. An unreadable cell becomes a missing value.

        Returns the rows with such a cell in a column that the job uses.
        """
        respell(batch, {folded(name): name for name in self.readings})
        named = named_columns(self.data)
        _require_named(batch, self.data)
        batch.findings.doubted |= set(batch.columns) - set(self.readings)
        bad, empty = np.zeros(len(batch), bool), np.full(len(batch), not keep_empty)
        columns = {}
        for name, reading in self.readings.items():
            cells = batch.columns[name] if name in batch.columns else pa.nulls(len(batch), pa.string())
            plain = Plain(name, reading, cells, *read_cells(cells, reading, self.data.missing))
            count_signs(plain, self.data, batch.findings)
            if plain.unreadable.any():
                batch.findings.doubted.add(name)
            columns[name], unreadable = plain.values, plain.unreadable
            if name in self.special:
                columns[name], unreadable = read_special(plain, self.special[name], self.data)
                batch.hashed[name] = hashed(plain)
            empty &= absent(columns[name]) & ~unreadable
            if unreadable.any() and (not self.data.features or name in named):
                rows = np.flatnonzero(unreadable & ~bad)
                batch.skipped.add(len(rows), (self._note(batch, int(row), plain) for row in rows))
                bad |= unreadable
        batch.columns = columns
        batch.keep(~empty)
        return bad[~empty]

    def advice(self, findings: Findings) -> str:
        doubted = findings.doubted - set(self.special)
        return f"If '{min(doubted)}' has another type, give it in data.types." if doubted else ""

    def annotate(self, fields: dict[str, Any], findings: Findings) -> None:
        """Adds to a manifest's fields how its columns were read."""
        warnings = list(findings.warnings.values())
        inferred = set(self.data.features or self.readings) - {*self.data.types, *self.data.targets}
        for column in fields["columns"]:
            if special := self.special.get(column.name):
                column.special, column.length = special.case, special.length
                warnings += filter(None, [explain(column.name, special, findings)])
            elif findings.signs[column.name, "list"] and column.name in inferred:
                why = "Its lists of numbers count as text: only a table's, all of one length, are vectors."
                fix = "Pad them to one length, or give each number a column."
                warnings.append(Problem(where=f"column '{column.name}'", why=why, fix=fix))
        fields["warnings"] = [*warnings, *self._idle_exclusions(findings), *fields["warnings"]]

    def _idle_exclusions(self, findings: Findings) -> Iterator[Problem]:
        for name in self.data.exclude:
            if name not in findings.excluded:
                if near := get_close_matches(name, self.readings, 1, MISSPELT):
                    raise BadInput(f"data.exclude: there is no column '{name}'. Did you mean '{near[0]}'?")
                yield Problem(
                    where="data.exclude", why=f"No file has a column '{name}'.", fix="Remove it from the list."
                )

    def _note(self, batch: Batch, row: int, column: Plain) -> str:
        special = self.special.get(column.name)
        expected = EXPECTED[special.type if special else column.reading.type]
        if special and special.case == "vector":
            expected = f"a list of {special.length} numbers"
        return f"{batch.place(row)}: {str(column.cells[row].as_py())[:40]!r} in '{column.name}' is not {expected}"


def blocks(files: list[SourceFile], data: Data) -> Iterator[Block]:
    return (block for file in files for block in read_source(file, data))


def with_schema(
    files: list[SourceFile], data: Data, attempt: Callable[[Schema], tuple[Result, Findings]]
) -> tuple[Schema, Result]:
    """Makes one pass with the readings that the first batch suggests.

    `attempt` also returns what it found. Only if it doubts a column is the whole source looked at, and only if
    that, or the signs of special cases, change a column's reading is the pass made again.
    """
    first = next(blocks(files, data))({})
    _require_named(first, data)
    try:
        readings = infer_readings([first], data)
    except Ambiguous:
        readings = infer_readings(_batches(files, data), data)
    schema = _suggested(Schema(data, readings), first)
    result, findings = attempt(schema)
    if findings.doubted:
        revised = readings | infer_readings(_batches(files, data), data, set(readings) - findings.doubted)
        if revised != readings:
            result, findings = attempt(schema := _suggested(Schema(data, revised), first))
    if (refined := schema.refined(findings)) != schema:
        result, _ = attempt(schema := refined)
    return schema, result


def _suggested(schema: Schema, first: Batch) -> Schema:
    columns = {name: cells[:FIRST_ROWS] for name, cells in first.columns.items()}
    schema.apply(sample := Batch(first.file, columns, first.lines[:FIRST_ROWS]))
    return schema.refined(sample.findings)


def _batches(files: list[SourceFile], data: Data) -> Iterator[Batch]:
    return ordered_map(lambda block: block({}), blocks(files, data))


def _require_named(batch: Batch, data: Data) -> None:
    require(batch, data, {name: f" (data.{key})" for name, key in named_columns(data).items()})
