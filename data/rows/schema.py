"""From files of rows to batches of typed values."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent
from tpuline.data.categories import MAX_CATEGORIES, as_joined, joined_spellings
from tpuline.data.conversion import Findings
from tpuline.data.parallel import ordered_map
from tpuline.data.precision import blurred
from tpuline.data.rows.batch import Batch, Block, folded
from tpuline.data.rows.cells import Reading, read_cells
from tpuline.data.rows.dates import ORDERS
from tpuline.data.rows.files import named_columns, read_source, require, respell
from tpuline.data.rows.inference import Ambiguous, infer_readings
from tpuline.data.rows.special import Plain, Special, count_signs, currencies, explain, hashed, read_special, value_case
from tpuline.data.rows.special_times import column_zone, count_time_signs, read_special_time, time_case
from tpuline.data.sources import SourceFile
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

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
    joined: Mapping[str, dict[str, str]] = field(default_factory=dict)
    """By category, its values' other spellings."""
    precise: Sequence[str] = ()
    """The columns whose numbers need more than 32 bits."""

    @cached_property
    def types(self) -> dict[str, ColumnType]:
        inferred: dict[str, ColumnType] = {
            name: "category" if reading.type == "boolean" else reading.type for name, reading in self.readings.items()
        }
        inferred |= {name: special.type for name, special in self.special.items()}
        return {name: self.data.types.get(name, kind) for name, kind in inferred.items()}

    @cached_property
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
        special, signs = self._special_cases(findings), findings.signs
        # What was found of a column's values no longer holds once its case has changed.
        same = [name for name in self.readings if special.get(name) == self.special.get(name)]
        joined = {
            name: joined_spellings(findings.values.get(name) or {}, self.data.settled.get(name, Spelling()).values)
            for name in same
        }
        precise = tuple(name for name in same if 4 * signs[name]["blurred"] > signs[name]["gaps"])
        return Schema(self.data, self.readings, special, {name: each for name, each in joined.items() if each}, precise)

    def apply(self, batch: Batch) -> np.ndarray:
        """Types a batch in place, and drops its empty rows. An unreadable cell becomes a missing value.

        Returns the rows with such a cell in a column that the job uses.
        """
        respell(batch, {folded(name): name for name in self.readings})
        _require_named(batch, self.data)
        batch.findings.doubted |= set(batch.columns) - set(self.readings)
        bad, empty = np.zeros(len(batch), bool), np.ones(len(batch), bool)
        columns = {}
        for name, reading in self.readings.items():
            cells = batch.columns[name] if name in batch.columns else pa.nulls(len(batch), pa.string())
            plain = Plain(name, reading, cells, *read_cells(cells, reading, self.data.missing))
            columns[name], unreadable = self._read(plain, batch)
            empty &= absent(columns[name]) & ~unreadable
            if unreadable.any() and self._uses(name):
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
        used = {*fields["features"], *self.data.targets}
        for column in (column for column in fields["columns"] if column.name in self.readings):
            name, where = column.name, f"column '{column.name}'"
            column.spelling, column.precise = self._spelling(name, findings), name in self.precise
            if special := self.special.get(name):
                column.special, column.length = special.case, special.length
                warnings += filter(None, [explain(name, self.readings[name], special, findings)])
            elif findings.signs[name]["list"] and name in inferred:
                why = "Its lists of numbers count as text: only a table's, all of one length, are vectors."
                fix = "Pad them to one length, or give each number a column."
                warnings.append(Problem(where=where, why=why, fix=fix))
            if name in used and findings.signs[name]["."] and not findings.signs[name][","] and not self.data.decimal:
                why = "Its dots are taken to stand between thousands, so that 1.250 is 1250."
                warnings.append(
                    Problem(where=where, why=why, fix='If they are decimal points, set data.decimal to ".".')
                )
            if name in used and name in self.joined:
                why = f"Different spellings of one value are joined: {as_joined(self.joined[name])}."
                fix = "If they are different values, make it a category in data.types."
                warnings.append(Problem(where=where, why=why, fix=fix))
        fields["warnings"] = [*warnings, *self._idle_exclusions(findings), *fields["warnings"]]

    def _uses(self, name: str) -> bool:
        """A column that the job leaves out has no bearing on its model, nor on its dataset's name."""
        return not self.data.features or name in self._named

    @cached_property
    def _named(self) -> dict[str, str]:
        return named_columns(self.data)

    def _read(self, plain: Plain, batch: Batch) -> tuple[pa.Array, np.ndarray]:
        name, values, unreadable, findings = plain.name, plain.values, plain.unreadable, batch.findings
        count_signs(plain, folded(name) in batch.declared, findings)
        count_time_signs(plain, self.data, findings)
        if unreadable.any():
            findings.doubted.add(name)
        if name in self.special or name in self.joined:
            batch.hashed[name] = hashed(plain)
        if special := self.special.get(name):
            values, unreadable = (read_special_time if special.type == "time" else read_special)(
                plain, special, self.data
            )
        if pa.types.is_floating(values.type):
            findings.signs[name].update(dict(zip(("blurred", "gaps"), blurred(values), strict=True)))
        elif pa.types.is_dictionary(values.type) and self._uses(name) and name not in self.data.types:
            findings.values[name] = _counts(values)
        if spellings := self.joined.get(name):
            usual = pa.array([spellings.get(text, text) for text in values.dictionary.to_pylist()], pa.string())
            values = usual.take(values.indices).dictionary_encode()
        return values, unreadable

    def _special_cases(self, findings: Findings) -> dict[str, Special]:
        data, cases = self.data, {}
        dated = any(reading.type == "time" for reading in self.readings.values())
        seeks_time = data.kind == "timeseries" and not data.time and not dated
        for name, reading in self.readings.items():
            is_time = name == data.time_column or data.types.get(name) == "time"
            may_be_time = self._uses(name) or (data.kind == "timeseries" and not data.time)
            if may_be_time and (case := time_case(name, reading, findings, data, is_time or seeks_time)):
                cases[name], seeks_time = case, False
            elif self._uses(name) and not is_time and (case := value_case(name, reading, findings.signs[name], data)):
                cases[name] = case
        return cases

    def _spelling(self, name: str, findings: Findings) -> Spelling:
        reading, kind = self.readings[name], self.types[name]
        found: dict[str, Any] = {"missing": self.data.missing, "values": self.joined.get(name, {})}
        if kind in ("float", "integer"):
            found["decimal"] = reading.convention or self.data.decimal or "."
            found["currency"] = next(iter(currencies(findings.signs[name])), "") * (name not in self.data.types)
        elif kind != "time":
            found["as_text"] = reading.numeric
        else:
            found["date_order"] = reading.convention if reading.convention in ORDERS else ""
            found["zone"] = column_zone(name, findings, self.data)
        return Spelling(**found | (self.special[name].spelling.model_dump() if name in self.special else {}))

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
    while (refined := schema.refined(findings)) != schema:
        result, findings = attempt(schema := refined)
    return schema, result


def _suggested(schema: Schema, first: Batch) -> Schema:
    columns = {name: cells[:FIRST_ROWS] for name, cells in first.columns.items()}
    schema.apply(sample := Batch(first.file, columns, first.lines[:FIRST_ROWS], declared=first.declared))
    refined = schema.refined(sample.findings)
    return refined if refined.special == schema.special else _suggested(refined, first)


def _counts(values: pa.DictionaryArray) -> Counter[str] | None:
    if len(values.dictionary) > MAX_CATEGORIES:
        return None
    counts = np.bincount(values.indices.drop_null().to_numpy(), minlength=len(values.dictionary))
    return +Counter(dict(zip(values.dictionary.to_pylist(), counts.tolist(), strict=True)))


def _batches(files: list[SourceFile], data: Data) -> Iterator[Batch]:
    return ordered_map(lambda block: block({}), blocks(files, data))


def _require_named(batch: Batch, data: Data) -> None:
    require(batch, data, {name: f" (data.{key})" for name, key in named_columns(data).items()})
