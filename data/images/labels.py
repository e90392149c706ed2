"""A table that labels images: a row for each file, with its targets and perhaps its split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent
from tpuline.data.conversion import Conversion, Findings, Skipped
from tpuline.data.own_splits import named_splits
from tpuline.data.rows.batch import Batch, folded
from tpuline.data.rows.files import row_files
from tpuline.data.rows.schema import Schema, blocks, with_schema
from tpuline.data.sources import SourceFile
from tpuline.job.data import SPELLING_KEYS, ColumnType, Data
from tpuline.job.documents.manifest import SPLITS, Column
from tpuline.job.errors import BadInput, suggest
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

LABEL = "label"
"""The target of images whose classes come from folders or IDX files."""
FILE_COLUMNS = ("file", "file name", "filename", "path", "image")

Row = dict[str, Any]
"""An image's targets."""


@dataclass
class Labels:
    types: dict[str, ColumnType]
    """By target."""
    arrow_types: dict[str, pa.DataType]
    rows: dict[SourceFile, Row] = field(default_factory=dict)
    """Each file has the split that the table gives it."""
    skipped: Skipped = field(default_factory=Skipped)
    warnings: list[Problem] = field(default_factory=list)
    spellings: dict[str, Spelling] = field(default_factory=dict)
    precise: Sequence[str] = ()


def read_labels(conversion: Conversion, images: list[SourceFile]) -> Labels:
    """Rows that name no image, or contradict another, are bad. An image with no row is not among them."""
    tables = row_files(conversion.listings[str(conversion.data.labels)])
    data, names = _as_table(conversion.data, tables)

    def attempt(schema: Schema) -> tuple[tuple[list[Batch], Findings], Findings]:
        batches, findings = [block(schema.hints) for block in blocks(tables, data)], Findings()
        for batch in batches:
            batch.keep(~schema.apply(batch))
            findings.merge(batch.findings)
        return (batches, findings), findings

    schema, (batches, findings) = with_schema(tables, data, attempt)
    columns = [Column(name=name, type=schema.types[name]) for name in data.targets]
    read: dict[str, Any] = {"columns": columns, "features": [], "warnings": []}
    schema.annotate(read, findings)
    labels = Labels(
        {name: schema.types[name] for name in data.targets},
        {name: batches[0].columns[name].type for name in data.targets},
        warnings=read["warnings"],
        spellings={column.name: column.spelling for column in columns},
        precise=[column.name for column in columns if column.precise],
    )
    by_name, given = _by_name(images), dict[SourceFile, tuple[SourceFile, Row] | None]()
    for batch in batches:
        _drop_incomplete(batch, data, names)
        labels.skipped.merge(batch.skipped)
        splits = named_splits(batch, data.split.column) if data.split.column else None
        for at, row in enumerate(pa.table({name: batch.columns[name] for name in [names, *data.targets]}).to_pylist()):
            if len(found := by_name.get(_spelled(name := row.pop(names)), [])) != 1:
                why = f"fits {len(found)} images" if found else "is not an image in data.source"
                labels.skipped.add(1, [f"{batch.place(at)}: {name[:100]!r} {why}"])
                continue
            entry = (found[0] if splits is None else replace(found[0], split=SPLITS[splits[at]])), row
            if given.setdefault(found[0], entry) != entry:
                given[found[0]] = None
                labels.skipped.add(1, [f"{batch.place(at)}: an earlier row says otherwise of {name[:100]!r}"])
    labels.rows = dict(filter(None, map(given.get, images)))
    advice = f"The names in '{names}' are relative to data.source."
    labels.skipped.check(len(labels.rows) + labels.skipped.count, conversion.data.max_bad, "labels", advice)
    return labels


def _as_table(data: Data, tables: list[SourceFile]) -> tuple[Data, str]:
    """How to read the table, and its column of files' names."""
    keys = data.model_dump(
        include=SPELLING_KEYS | {"separator", "target", "types", "split", "settled"}, exclude_defaults=True
    )
    table = Data(kind="table", source=str(data.labels), **keys)
    first = next(blocks(tables, table))({})
    columns = {folded(name): name for name in first.columns}
    if not (names := next((columns[name] for name in FILE_COLUMNS if name in columns), None)):
        raise BadInput(f"{first.file} has no column 'file', for each image's name. {suggest('file', first.columns)}")
    others = [name for name in first.columns if name not in (names, data.split.column)]
    if not data.target and len(others) != 1:
        raise BadInput(f"{first.file}: name the column to predict in data.target. It has {', '.join(first.columns)}.")
    if clash := {names, "image"} & {*(data.targets or others)}:
        raise BadInput(f"{first.file}: '{min(clash)}' stands for the images themselves. Give the target another name.")
    roles = {"features": [names], "target": data.target or others[0], "types": data.types | {names: "text"}}
    return table.model_copy(update=roles), names


def _drop_incomplete(batch: Batch, data: Data, names: str) -> None:
    for name in filter(None, [names, *data.targets, data.split.column]):
        lacking = absent(batch.columns[name])
        notes = batch.places(lacking, f"'{name}' is missing")
        batch.skipped.add(int(np.count_nonzero(lacking)), notes, bad=name not in data.targets)
        batch.keep(~lacking)


def _by_name(images: list[SourceFile]) -> dict[str, list[SourceFile]]:
    """By its path or, where that is no other's path, without its suffix or the one folder that holds them all."""
    exact, short = defaultdict(list), defaultdict(list)
    tops = {file.name.partition("/")[0] for file in images if "/" in file.name}
    for file in images:
        exact[name := _spelled(file.name)].append(file)
        for path in {name, name.partition("/")[2] or name} if len(tops) == 1 else [name]:
            for other in {path, path.removesuffix(PurePosixPath(path).suffix)} - {name}:
                short[other].append(file)
    return {**short, **exact}


def _spelled(name: str) -> str:
    """As Windows and macOS would agree on it."""
    return normalize("NFC", name.replace("\\", "/")).removeprefix("./")
