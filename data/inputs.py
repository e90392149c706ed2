"""Reads what a person gives a trained model, exactly as conversion read its training data."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import absent, numbers_of
from tpuline.data.conversion import Findings
from tpuline.data.decoding import text_blocks
from tpuline.data.pixels import BadImage, Shape, check_bytes, normalised
from tpuline.data.rows.batch import Batch, folded
from tpuline.data.rows.cells import read_cells
from tpuline.data.rows.dialect import WrongWidth
from tpuline.data.rows.files import read_file, require
from tpuline.data.rows.inference import infer_readings
from tpuline.data.rows.schema import Schema
from tpuline.data.rows.special import Plain, Special, count_signs
from tpuline.job.data import SPELLING_KEYS, Data
from tpuline.job.errors import BadInput, suggest
from tpuline.job.manifest import Column, Manifest

Cells = dict[str, pa.Array]
PART = 8192
"""The rows that become Python objects at once."""


def whole_rows(path: Path, manifest: Manifest, data: Data | None, keep: Sequence[str] = ()) -> tuple[Cells, list[Any]]:
    """All of `typed_rows`, in order of time, and the kept cells of each row."""
    parts = list(typed_rows(path, manifest, data, keep))
    rows, kept = pa.concat_tables(pa.table(each) for each, _ in parts), [row for _, each in parts for row in each]
    if manifest.time in rows.column_names:
        order = pc.sort_indices(rows[manifest.time])
        rows, kept = rows.take(order), kept and [kept[row] for row in order.to_numpy()]
    return {name: rows[name].combine_chunks() for name in rows.column_names}, kept


def typed_rows(
    path: Path, manifest: Manifest, data: Data | None, keep: Sequence[str] = ()
) -> Iterator[tuple[Cells, list[dict[str, Any]]]]:
    """Batch by batch: the model's columns and, if some are to be kept, those cells of each row as the file has them.

    `data` is the job's section, for how its files spell things. No row is skipped: a bad one is an error.
    """
    names = list(dict.fromkeys([*manifest.features, *filter(None, [manifest.time])]))
    joined = {"time": data.time} if data and data.time_parts else {}
    asked = _spelling(data).model_copy(update={"features": [*(name for name in keep if name not in names), *names]})
    asked = _fitted(path, asked.model_copy(update=joined), manifest)

    def parsed() -> Iterator[Batch]:
        return (block({}) for block in read_file(path, str(path), asked))

    present = _header(parsed(), {*names, *keep})
    require(present, asked, dict.fromkeys(manifest.features, ", which the model needs"))
    kept = {name: _kept(present, name) for name in keep}
    columns = [manifest.column(name) for name in names if name in present.columns]
    typed = _typed(data, columns)
    schema = _schema(lambda: (_narrowed(batch, typed) for batch in parsed()), typed, columns)
    for batch in parsed():
        cells, lines = {name: _cells(batch, spelt) for name, spelt in kept.items()}, batch.lines
        schema.apply(_narrowed(batch, typed), keep_empty=manifest.time is None)
        if manifest.time in batch.columns:
            timeless = absent(batch.columns[manifest.time])
            batch.skipped.add(int(timeless.sum()), batch.places(timeless, f"'{manifest.time}' is missing"))
        if batch.skipped.count:
            raise BadInput(f"{batch.skipped.notes[0]}. Mend it, or remove the row.")
        beside = pa.table(cells).filter(np.isin(lines, batch.lines)) if keep else None
        for first in range(0, len(batch) or 1, PART):
            part = {name: values[first : first + PART] for name, values in batch.columns.items()}
            yield part, beside[first : first + PART].to_pylist() if beside else []


def read_numbers(texts: list[str], column: Column, data: Data | None) -> tuple[np.ndarray, np.ndarray]:
    """Numbers or times, as a file's cells would be read, and which of them cannot be. Raises Ambiguous."""
    columns = [column.model_copy(update={"length": 1, "special": column.special.replace("vector", "")})]
    batch = Batch("", {column.name: pa.array(texts, pa.string())}, np.arange(len(texts)))
    unreadable = _schema(lambda: [batch], _typed(data, columns), columns).apply(batch, keep_empty=True)
    return RawValues(columns[0])(batch.columns[column.name]), unreadable


class RawValues:
    """Gives a typed column as an export takes it: float64 or strings. A missing value is NaN, or empty."""

    def __init__(self, column: Column) -> None:
        self.column = column

    def __call__(self, values: pa.Array) -> np.ndarray:
        if self.column.type in ("category", "text"):
            coded = values.dictionary_encode()
            distinct = [*map(self.spelt, coded.dictionary.cast(pa.string()).to_pylist()), ""]
            return np.array(distinct, object)[coded.indices.fill_null(len(distinct) - 1).to_numpy()]
        numbers = numbers_of(values).astype(np.float64)
        numbers[absent(values)] = np.nan
        return numbers

    def spelt(self, value: str | None) -> str:
        """A category as the model knows it."""
        if not value or self.column.type != "category":
            return value or ""
        if self.column.numbered:  # A spreadsheet, or pandas beside a missing value, writes 7 as 7.0.
            return re.sub(r"^\+?(-?)0*(\d+)(\.0*)?$", r"\1\2", value)
        return self.known.get(value) or self.known.get(normalize("NFC", value), value)

    @cached_property
    def known(self) -> dict[str, str]:
        """The vocabulary, under its accents' composed forms too."""
        vocabulary = self.column.vocabulary
        return {normalize("NFC", value): value for value in vocabulary} | {value: value for value in vocabulary}


def _spelling(data: Data | None) -> Data:
    return Data(kind="table", source="-", **(data.model_dump(include=SPELLING_KEYS) if data else {}))


def _typed(data: Data | None, columns: list[Column]) -> Data:
    types = {column.name: kind for column in columns if (kind := _wanted(column))}
    return _spelling(data).model_copy(update={"features": [column.name for column in columns], "types": types})


def _fitted(path: Path, data: Data, manifest: Manifest) -> Data:
    """New rows with no header come with the columns that only training needs, or without them."""
    try:
        next(read_file(path, str(path), data))
    except WrongWidth:
        for absent_names in manifest.targets, [*manifest.targets, manifest.weight or "", manifest.split.column or ""]:
            others = [name for name in data.columns or () if folded(name) not in map(folded, absent_names)]
            with suppress(WrongWidth):
                next(read_file(path, str(path), fewer := data.model_copy(update={"columns": others})))
                return fewer
        raise
    return data


def _header(batches: Iterable[Batch], wanted: set[str]) -> Batch:
    """A batch with no rows. In JSON Lines, a key may first appear far down."""
    header = Batch("", {}, np.empty(0))
    for batch in batches:
        header.file = batch.file
        header.columns |= dict.fromkeys(batch.columns, pa.nulls(0))
        if batch.separator or wanted <= header.columns.keys():
            break
    return header


def _kept(header: Batch, name: str) -> str:
    for column in (name, *header.columns):
        if column in header.columns and folded(column) == folded(name):
            return column
    raise BadInput(f"--keep: {header.file} has no column '{name}'. {suggest(name, header.columns)}")


def _cells(batch: Batch, name: str) -> pa.Array:
    return batch.columns[name] if name in batch.columns else pa.nulls(len(batch), pa.string())


def _narrowed(batch: Batch, data: Data) -> Batch:
    batch.columns = {name: _cells(batch, name) for name in data.features or ()}
    return batch


def _schema(batches: Callable[[], Iterable[Batch]], data: Data, columns: list[Column]) -> Schema:
    """A time may be written in any way. What other cells mean is settled by the training data."""
    schema, findings = Schema(data, infer_readings(batches(), data)), Findings()
    for batch in batches() if "time" in data.types.values() else ():
        times = {name: cells for name, cells in batch.columns.items() if data.types.get(name) == "time"}
        for name, cells in times.items():
            reading = schema.readings[name]
            count_signs(Plain(name, reading, cells, *read_cells(cells, reading, data.missing)), data, findings)
    special = dict(schema.refined(findings).special)
    for column in columns:
        if column.special == "vector" or column.length > 1:
            special[column.name] = Special("vector", column.length)
        elif column.special == "NA":
            special[column.name] = Special("NA")
        elif column.special == "infinities":
            special[column.name] = Special("infinities")
    return replace(schema, special=special)


def read_image(path: Path, shape: Shape) -> bytes:
    """The encoded image that a record would hold."""
    try:
        check_bytes(path.stat().st_size)
        return normalised(path.read_bytes(), shape)[0]
    except BadImage as reason:
        raise BadInput(f"{path}: {reason}. Give another image.") from None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    return "".join(text_blocks(path, str(path), encoding))


def _wanted(column: Column) -> str | None:
    """None leaves the type to inference, which reads True and TRUE as the training data's true."""
    if column.type == "category" and set(column.vocabulary) <= {"false", "true"}:
        return None
    if column.special == "vector" or column.length > 1:
        return "text"
    # New values of a whole-number column may have fractions.
    return "float" if column.type == "integer" else column.type
