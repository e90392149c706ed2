"""Puts people's files to an export. They are read as conversion reads them, and before TensorFlow is loaded."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tpuline.components.convert.decoding import explained
from tpuline.components.convert.examples import compression, read_examples, record_length
from tpuline.components.convert.inputs import read_image, read_rows, read_text
from tpuline.components.convert.records import HEADER_BYTES
from tpuline.components.convert.sources import local_files
from tpuline.job.card import Card
from tpuline.job.errors import BadInput
from tpuline.job.manifest import Column
from tpuline.trainer.lean import import_keras
from tpuline.trainer.picture import grid

if TYPE_CHECKING:
    from tpuline.components.export.served import Served

BATCH = 256
Answer = dict[str, Any]
Question = tuple[list[Answer], dict[str, np.ndarray]]
"""Where each example comes from, and the examples by column."""


def ask(model: Path, card: Card, paths: Sequence[Path]) -> list[Answer]:
    """An answer for each image, for each row of a table, or for what follows each series."""
    manifest = card.manifest
    if not paths:
        wanted = "images" if manifest.image_shape else f"a file with the columns {', '.join(card.inputs)}"
        raise BadInput(f"Give {wanted} after the model's name.")
    questions = [_reader(card, file)(card, file) for path in paths for file in local_files(str(path))[1]]
    places = [place for each, _ in questions for place in each]
    if not places:
        raise BadInput(f"{paths[0]} holds no rows. Give a header and at least one row.")
    columns = {name: np.concatenate([each[name] for _, each in questions]) for name in card.inputs}
    answers = _answers(_load(model), columns, len(places))
    return [place | answer for place, answer in zip(places, answers, strict=True)]


def read_prompt(files: Sequence[Path]) -> str:
    return "".join(map(read_text, files))


def write(model: Path, prompt: str, length: int, temperature: float, seed: int) -> Answer:
    if math.isnan(temperature):
        raise BadInput("--temperature must be a number, such as 0.8.")
    # A shell can pass bytes that are not UTF-8.
    prompt = prompt.encode(errors="replace").decode()
    return {"prompt": prompt, "text": _load(model).write(prompt, length, temperature, seed)}


def draw(model: Path, count: int, seed: int, out: Path) -> Answer:
    out.write_bytes(grid(_load(model).samples(count, seed)))
    return {"samples": str(out), "count": count}


def _load(model: Path) -> "Served":
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # There is no log here for its notices to go to.
    import_keras()
    from tpuline.components.export.served import Served

    return Served(model)


def _reader(card: Card, file: Path) -> Callable[[Card, Path], Question]:
    if card.manifest.kind == "tfrecords" and _holds_records(file):
        return _records
    return _image if card.manifest.image_shape else _series if card.manifest.window else _table


def _holds_records(file: Path) -> bool:
    with explained(str(file)), pa.input_stream(file, compression(file) or None) as stream:
        return record_length(stream.read(HEADER_BYTES)) is not None


def _records(card: Card, file: Path) -> Question:
    records = [features for features, _ in read_examples(file, str(file))]
    columns = {}
    for column in map(card.manifest.column, card.inputs):
        numbers = column.type not in ("category", "image")
        cells: list[Any] = []
        for number, features in enumerate(records, 1):
            kind, values = features.get(column.name, (None, [None] * column.length))
            fits = (kind == "bytes_list") != (numbers or column.numbered) if kind else column.type != "image"
            if not fits or len(values) != column.length:
                raise BadInput(
                    f"{file}, record {number}: '{column.name}' must hold {column.length} {column.type} value(s), "
                    "as in training."
                )
            cells += [*map(str, values)] if column.numbered and kind else values
        columns[column.name] = _raw(column, cells).reshape(len(records), *[column.length] * (column.length > 1))
    return [{"file": str(file), "row": row + 1} for row in range(len(records))], columns


def _image(card: Card, file: Path) -> Question:
    assert card.manifest.image_shape
    encoded = np.array([read_image(file, card.manifest.image_shape)], object)
    return [{"file": str(file)}], dict.fromkeys(card.inputs, encoded)


def _table(card: Card, file: Path) -> Question:
    if vectors := [name for name in card.inputs if card.manifest.column(name).length > 1]:
        raise BadInput(f"'{vectors[0]}' holds several values a row, and a cell holds one. Give TFRecords.")
    rows = read_rows(file, card.manifest, card.data)
    columns = {name: _raw(card.manifest.column(name), rows[name]) for name in card.inputs}
    count = len(next(iter(columns.values())))
    return [{"file": str(file), "row": row + 1} for row in range(count)], columns


def _series(card: Card, file: Path) -> Question:
    manifest, window = card.manifest, card.manifest.window or 0
    rows = read_rows(file, manifest, card.data)
    if (count := len(rows[manifest.features[0]])) < window:
        raise BadInput(f"{file} has {count} rows, and the model forecasts from the last {window}. Add earlier rows.")
    place: Answer = {"file": str(file)}
    if manifest.time in rows and (last := rows[manifest.time][-1]) is not None:
        dated = manifest.column(manifest.time).type == "time"
        place["after"] = (
            f"{datetime.fromtimestamp(last, UTC):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00") if dated else last
        )
    return [place], {name: _raw(manifest.column(name), rows[name][-window:])[None] for name in card.inputs}


def _raw(column: Column, values: list[Any]) -> np.ndarray:
    if column.type in ("category", "image"):
        return np.array([value or "" for value in values], object)
    return np.array(values, np.float64)


def _answers(served: "Served", columns: dict[str, np.ndarray], count: int) -> Iterator[Answer]:
    manifest = served.card.manifest
    for first in range(0, count, BATCH):
        outputs = served({name: values[first : first + BATCH] for name, values in columns.items()})
        if manifest.task == "classification":
            classes = manifest.column(str(manifest.target)).vocabulary
            for chosen, each in zip(outputs["prediction"], outputs["probabilities"].tolist(), strict=True):
                probabilities = dict(zip(classes, each, strict=True))
                yield {"prediction": chosen.decode(), "probability": max(each), "probabilities": probabilities}
        else:
            key = "prediction" if manifest.task == "regression" else "error"
            yield from ({key: value} for value in outputs[key].tolist())
