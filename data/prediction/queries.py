"""People's files as examples for an export. They are read as conversion reads them."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from tpuline.data.categories import Unknown
from tpuline.data.prediction.inputs import files_of_rows, read_image, typed_rows, whole_rows
from tpuline.data.prediction.trained import ColumnReader
from tpuline.data.series.calendar import spelled
from tpuline.data.sources import local_files
from tpuline.data.tfrecord.examples import Features, compression, read_examples
from tpuline.job.documents.card import Card
from tpuline.job.documents.manifest import Column
from tpuline.job.errors import BadInput, suggest

Place = dict[str, Any]
Queries = tuple[list[Place], dict[str, np.ndarray]]
"""Where each example comes from, with its kept cells, and the examples by column."""

RECORDS = 64
"""So many are held at once."""


def read_queries(
    card: Card, paths: Sequence[Path], size: int, keep: Sequence[str], unknown: Unknown
) -> Iterator[Queries]:
    """One for each image, for each row of a table, or for what follows each series: `size` at a time, or fewer."""
    if not paths:
        wanted = "images" if card.manifest.image_shape else f"a file with the columns {', '.join(card.inputs)}"
        raise BadInput(f"Give {wanted} after the model's name.")
    if card.manifest.kind in ("images", "tfrecords"):
        files = [file for path in paths for file in local_files(str(path))[1]]
    else:
        files = files_of_rows(paths)
    places, parts, empty = list[Place](), list[dict[str, np.ndarray]](), True
    for file in files:
        for found, columns in _read(card, file, keep, unknown):
            places, empty = places + found, empty and not found
            parts.append(columns)
            if len(places) >= size:
                yield from _cut(places, parts, size)
                places, parts = [], []
    if empty:
        raise BadInput(f"{paths[0]} holds no rows. Give a header and at least one row.")
    if places:
        yield from _cut(places, parts, size)


def _cut(places: list[Place], parts: list[dict[str, np.ndarray]], size: int) -> Iterator[Queries]:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    for first in range(0, len(places), size):
        yield places[first : first + size], {name: each[first : first + size] for name, each in columns.items()}


def _read(card: Card, file: Path, keep: Sequence[str], unknown: Unknown) -> Iterator[Queries]:
    if card.manifest.kind == "tfrecords" and compression(file) is not None:
        records = (features for features, _ in read_examples(file, str(file)))
        readers = [ColumnReader(column, unknown) for column in card.manifest.columns_named(card.inputs)]
        for first, some in zip(count(1, RECORDS), iter(lambda: list(islice(records, RECORDS)), [])):
            yield _records(readers, file, some, first, keep)
    elif card.manifest.image_shape:
        if other := [name for name in keep if name != "file"]:
            raise BadInput(f"--keep: an image has no column '{other[0]}'. Its answer names its `file`.")
        encoded = np.array([read_image(file, card.manifest)], object)
        yield [{"file": str(file)}], dict.fromkeys(card.inputs, encoded)
    elif card.manifest.window:
        yield _series(card, file, keep, unknown)
    else:
        yield from _table(card, file, keep, unknown)


def _records(
    readers: list[ColumnReader], file: Path, records: list[Features], first: int, keep: Sequence[str]
) -> Queries:
    columns = {}
    for reader, column in ((reader, reader.column) for reader in readers):
        numbers = column.type not in ("category", "image")
        cells: list[Any] = []
        for number, features in enumerate(records, first):
            kind, values = features.get(column.name, (None, [None] * column.length))
            fits = (kind == "bytes_list") != (numbers or column.numbered) if kind else column.type != "image"
            if not fits or len(values) != column.length:
                raise BadInput(
                    f"{file}, record {number}: '{column.name}' must hold {column.length} {column.type} value(s), "
                    "as in training."
                )
            cells += [*map(str, values)] if column.numbered and kind else values
        if column.type == "category":
            cells = [
                reader.text(each.decode(errors="replace") if isinstance(each, bytes) else each or "") for each in cells
            ]
        columns[column.name] = _raw(column, cells).reshape(len(records), *[column.length] * (column.length > 1))
    places = [
        {"file": str(file), "row": row}
        | {name: _kept_feature(features, name, f"{file}, record {row}") for name in keep}
        for row, features in enumerate(records, first)
    ]
    return places, columns


def _kept_feature(features: Features, name: str, place: str) -> Any:
    if name not in features:
        raise BadInput(f"--keep: {place} has no '{name}'. {suggest(name, features)}")
    values = [each.decode(errors="backslashreplace") if isinstance(each, bytes) else each for each in features[name][1]]
    return values[0] if len(values) == 1 else values


def _table(card: Card, file: Path, keep: Sequence[str], unknown: Unknown) -> Iterator[Queries]:
    for column in card.manifest.columns_named(card.inputs):
        if column.length > 1 and column.type == "category":
            raise BadInput(f"'{column.name}' holds several categories a row, and a cell holds one. Give TFRecords.")
    shown, rows = str(file), count(1)
    for cells, kept in typed_rows(file, card.manifest, card.data, keep, unknown):
        kept = kept or [{}] * len(cells[card.manifest.features[0]])
        places = [{"file": shown, "row": row, **own} for own, row in zip(kept, rows, strict=False)]
        yield places, {name: cells[name] for name in card.inputs}


def _series(card: Card, file: Path, keep: Sequence[str], unknown: Unknown) -> Queries:
    manifest, window = card.manifest, card.manifest.window or 0
    rows, kept = whole_rows(file, manifest, card.data, keep, unknown)
    if (found := len(rows[manifest.features[0]])) < window:
        raise BadInput(f"{file} has {found} rows, and the model forecasts from the last {window}. Add earlier rows.")
    place: Place = {"file": str(file)}
    if manifest.time in rows:
        (place["after"],) = spelled(rows[str(manifest.time)][-1:], manifest.column(str(manifest.time)).type == "time")
    columns = {name: rows[name][None, -window:] for name in card.inputs}
    return [place | (kept[-1] if kept else {})], columns


def _raw(column: Column, values: list[Any]) -> np.ndarray:
    if column.type in ("category", "image", "text"):
        return np.array([value or "" for value in values], object)
    return np.array(values, np.float64)
