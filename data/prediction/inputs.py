"""Reads what a person gives a trained model, exactly as conversion read its training data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.categories import Unknown
from tpuline.data.decoding import text_blocks
from tpuline.data.images.pixels import BadImage, check_bytes, normalised
from tpuline.data.prediction.trained import ColumnReader
from tpuline.data.rows.batch import Batch, folded
from tpuline.data.rows.dates import ORDERS
from tpuline.data.rows.dialect import WrongWidth
from tpuline.data.rows.files import read_file, require, row_files
from tpuline.data.rows.inference import infer_readings
from tpuline.data.sources import local_files
from tpuline.job.data import SPELLING_KEYS, Data
from tpuline.job.documents.manifest import Column, Manifest
from tpuline.job.errors import BadInput, suggest

Values = dict[str, np.ndarray]
"""By column, as an export takes them."""
MOMENT = " moment"
"""Beside them: a series' time, with its fractions of a second."""
FEW_CELLS = 4
PART = 8192
"""The rows that become Python objects at once."""


def files_of_rows(paths: Iterable[Path]) -> list[Path]:
    """Of each folder, those that conversion would read."""
    found = []
    for root, files in map(local_files, map(str, paths)):
        found += [root / name for name in row_files([str(file.relative_to(root)) for file in files], str)]
    return found


def whole_rows(
    path: Path, manifest: Manifest, data: Data | None, keep: Sequence[str] = (), unknown: Unknown | None = None
) -> tuple[Values, list[Any]]:
    """All of `typed_rows`, in order of time, and the kept cells of each row."""
    parts = list(typed_rows(path, manifest, data, keep, unknown))
    rows = {name: np.concatenate([values[name] for values, _ in parts]) for name in parts[0][0]}
    kept = [row for _, each in parts for row in each]
    if MOMENT not in rows:
        return rows, kept
    order = rows.pop(MOMENT).argsort(kind="stable")
    return {name: values[order] for name, values in rows.items()}, kept and [kept[row] for row in order]


def typed_rows(
    path: Path, manifest: Manifest, data: Data | None, keep: Sequence[str] = (), unknown: Unknown | None = None
) -> Iterator[tuple[Values, list[dict[str, Any]]]]:
    """Batch by batch: the model's columns and, if some are to be kept, those cells of each row as the file has them.

    `data` is the job's section, for how its files are laid out. No row is skipped: a bad one is an error.
    """
    names = list(dict.fromkeys([*manifest.features, *filter(None, [manifest.time])]))
    asked = Data(kind="table", source="-", **(data.model_dump(include=SPELLING_KEYS) if data else {}))
    asked = asked.model_copy(update={"features": [*(name for name in keep if name not in names), *names]})
    asked = _fitted(path, asked.model_copy(update={"time": data.time} if data and data.time_parts else {}), manifest)

    def parsed() -> Iterator[Batch]:
        return (block({}) for block in read_file(path, str(path), asked))

    present = _header(parsed(), {*names, *keep})
    require(present, asked, dict.fromkeys(manifest.features, ", which the model needs"))
    kept = {name: _kept(present, name) for name in keep}
    columns = _settled(manifest.columns_named(name for name in names if name in present.columns), parsed, asked)
    read = _FileReader([ColumnReader(column, unknown) for column in columns])
    for batch in parsed():
        if batch.skipped.count:
            raise BadInput(f"{batch.skipped.notes[0]}. Fix it, or remove the row.")
        _drop_empty_rows(batch)
        values = read(batch)
        beside = pa.table({name: _cells(batch, spelt) for name, spelt in kept.items()}) if keep else None
        if manifest.time in values:
            filled = _timed(batch, values, str(manifest.time))
            values = {name: each[filled] for name, each in values.items()}
            values[MOMENT], beside = values[str(manifest.time)], beside and beside.filter(filled)
        values |= {each.name: np.floor(values[each.name]) for each in columns if each.type == "time"}
        for first in range(0, len(values[columns[0].name]) or 1, PART):
            part = {name: each[first : first + PART] for name, each in values.items()}
            yield part, beside[first : first + PART].to_pylist() if beside else []


def read_image(path: Path, manifest: Manifest) -> bytes:
    """The encoded image that a record would hold."""
    assert manifest.image_shape
    try:
        check_bytes(path.stat().st_size)
        return normalised(path.read_bytes(), manifest.image_shape, manifest.image_levels).content
    except BadImage as reason:
        raise BadInput(f"{path}: {reason}. Give another image.") from None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    return "".join(text_blocks(path, str(path), encoding))


class _FileReader:
    """Refuses a file that is written otherwise than the training data was, where that leaves a cell in doubt."""

    def __init__(self, readers: list[ColumnReader]) -> None:
        self.readers = readers
        self.first: dict[tuple[str, str], str] = {}
        """By convention, the first cell that is two-way, and the first that is foreign."""

    def __call__(self, batch: Batch) -> Values:
        reads = {each: each(_cells(batch, each.column.name), batch.separator) for each in self.readers}
        foreign_rows = defaultdict[str, np.ndarray](lambda: np.zeros(len(batch), bool))
        for reader, read in reads.items():
            for fault, rows in read.faults.items():
                if rows.any():
                    raise BadInput(f"{_shown(batch, reader, rows)} {fault}. {reader.advice}")
            if read.foreign is not None:
                foreign_rows[reader.convention] |= read.foreign
        for reader, read in reads.items():
            if read.two_way is not None and read.likelier is not None:  # The row itself may show its other mark.
                turned = foreign_rows[reader.convention] & ~np.isnan(read.likelier)
                read.values[turned], read.two_way[turned] = read.likelier[turned], False
            self._check(batch, reader, {"two-way": read.two_way, "foreign": read.foreign})
        return {reader.column.name: read.values for reader, read in reads.items()}

    def _check(self, batch: Batch, reader: ColumnReader, cells: dict[str, np.ndarray | None]) -> None:
        convention = reader.convention
        for kind, rows in cells.items():
            if rows is not None and rows.any():
                self.first.setdefault((convention, kind), _shown(batch, reader, rows))
        if all(found := [self.first.get((convention, kind)) for kind in cells]):
            what = f"dates in the order {convention}" if convention in ORDERS else f"the decimal mark '{convention}'"
            raise BadInput(
                f"{found[0]} can be read in two ways. The training data has {what}, and this file has another "
                f"({found[1]}). Write the whole file as the training data is written."
            )


def _shown(batch: Batch, reader: ColumnReader, rows: np.ndarray) -> str:
    name, row = reader.column.name, int(rows.argmax())
    return f"{batch.place(row)}: {str(batch.columns[name][row].as_py())[:40]!r} in '{name}'"


def _drop_empty_rows(batch: Batch) -> None:
    """A spreadsheet writes one as its separators. With few cells, it may as well be a row of missing values."""
    if batch.separator and len(batch.columns) >= FEW_CELLS:
        filled = np.zeros(len(batch), bool)
        for cells in batch.columns.values():
            if not filled.all():
                filled |= pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False).to_numpy(False)
        batch.keep(filled)


def _settled(columns: list[Column], batches: Callable[[], Iterable[Batch]], data: Data) -> list[Column]:
    """Where the training data showed no date order, as ISO dates do not, the file may show its own."""
    kinds = {"time": "time", "float": "float", "integer": "float"}
    unsettled = (each for each in columns if not each.spelling.date_order and not each.spelling.decimal)
    types = {each.name: kinds[each.type] for each in unsettled if each.type in kinds and each.length == 1}
    if not types:
        return columns
    narrowed = (replace(batch, columns={name: _cells(batch, name) for name in types}) for batch in batches())
    readings = infer_readings(narrowed, data.model_copy(update={"types": types}), asks=False)

    def settled(column: Column) -> Column:
        shown = readings[column.name].convention.replace("unix", "")
        spelling = column.spelling.model_copy(update={"date_order" if column.type == "time" else "decimal": shown})
        return column.model_copy(update={"spelling": spelling})

    return [settled(column) if column.name in readings else column for column in columns]


def _timed(batch: Batch, values: Values, time: str) -> np.ndarray:
    """Which rows hold anything. Each of those must have its time."""
    lacking = [each == "" if each.dtype == object else np.isnan(each) for each in values.values()]
    filled = ~np.all(lacking, axis=0)
    if (timeless := filled & np.isnan(values[time])).any():
        raise BadInput(f"{batch.place(int(timeless.argmax()))}: '{time}' is missing. Fix it, or remove the row.")
    return filled


def _fitted(path: Path, data: Data, manifest: Manifest) -> Data:
    """New rows with no header come with the columns that only training needs, or without them."""
    try:
        if data.columns:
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
