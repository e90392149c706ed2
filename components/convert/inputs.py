"""Reads what a person gives a trained model, exactly as conversion read its training data."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from tpuline.components.convert.binary import absent, numbers_of
from tpuline.components.convert.decoding import text_blocks
from tpuline.components.convert.pixels import BadImage, Shape, check_bytes, normalised
from tpuline.components.convert.rows.files import read_file
from tpuline.components.convert.rows.survey import survey
from tpuline.components.convert.rows.typed import Schema
from tpuline.job.data import Data
from tpuline.job.errors import BadInput, suggest
from tpuline.job.manifest import Column, Manifest

SPELLING = {"encoding", "decimal", "date_order", "missing"}


def read_rows(path: Path, manifest: Manifest, data: Data | None = None) -> dict[str, list[Any]]:
    """The model's features, with None for a missing value. A series that has its times is put in their order.

    `data` is the job's section, for how its files spell things. No row is skipped: a bad one is an error.
    """
    spelling = data.model_dump(include=SPELLING) if data else {}
    names = [*manifest.features, *filter(None, [manifest.time])]
    data = Data(kind="table", source=str(path), features=names, **spelling)
    batches = [block({}) for block in read_file(path, str(path), data)]
    present = dict.fromkeys(name for batch in batches for name in batch.columns)
    for name in manifest.features:
        if name not in present:
            raise BadInput(f"{path} has no column '{name}', which the model needs. {suggest(name, present)}")
    columns = [manifest.column(name) for name in dict.fromkeys(names) if name in present]
    types = {column.name: _wanted(column) for column in columns}
    data = data.model_copy(update={"features": list(types), "types": {k: v for k, v in types.items() if v}})
    for batch in batches:
        batch.columns = {name: batch.columns.get(name, pa.nulls(len(batch), pa.string())) for name in types}
    schema, parts = Schema(data, survey(batches, data)), []
    for batch in batches:
        schema.apply(batch, keep_empty=manifest.time is None)
        if manifest.time in types:
            timeless = absent(batch.columns[manifest.time])
            batch.skipped.add(int(timeless.sum()), batch.places(timeless, f"'{manifest.time}' is missing"))
        if batch.skipped.count:
            raise BadInput(f"{batch.skipped.notes[0]}. Mend it, or remove the row.")
        parts.append(pa.table(batch.columns))
    rows = pa.concat_tables(parts)
    if manifest.time in types:
        rows = rows.sort_by(manifest.time)
    return {name: _plain(rows[name].combine_chunks()) for name in types}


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
    """None leaves the type to the survey, which reads True and TRUE as the training data's true."""
    if column.type == "category" and set(column.vocabulary) <= {"false", "true"}:
        return None
    # New values of a whole-number column may have fractions.
    return "float" if column.type == "integer" else column.type


def _plain(values: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(values.type):
        values = pa.array(numbers_of(values), mask=absent(values))
    return values.to_pylist()
