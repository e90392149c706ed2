"""A table: a record for each row, split by a hash of the row, and shuffled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data import own_splits, runners
from tpuline.data.arrays import absent, numbers_of
from tpuline.data.columns import NUMBERS, describe, measure
from tpuline.data.conversion import Conversion, Findings
from tpuline.data.groups import Groups, find_groups, groups_warning
from tpuline.data.keys import Keys
from tpuline.data.pitfalls import leaks
from tpuline.data.precision import with_rests
from tpuline.data.rows.batch import Batch, Block, folded
from tpuline.data.rows.cells import TEXT
from tpuline.data.rows.files import passed_over, read_source, row_files
from tpuline.data.rows.schema import Schema, with_schema
from tpuline.data.shuffle import BatchSource, Rows, Shuffled, Tally
from tpuline.data.sources import SourceFile
from tpuline.data.splits import row_hashes, split_by_hash
from tpuline.job.data import Data, Split, Splits
from tpuline.job.documents.manifest import SPLITS, Manifest
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem


@dataclass(frozen=True)
class Splitting:
    """What only a first reading can tell of the splits. Where it differs, the table is read again."""

    cut: Splits
    groups: Groups | None = None
    """Set if some are held out."""


def convert(conversion: Conversion) -> Manifest:
    data = conversion.data
    files = own_splits.apart(file for files in conversion.files_by_split.values() for file in row_files(files))

    def attempt(splitting: Splitting, schema: Schema) -> tuple[Shuffled, Findings]:
        source = BatchSource(files, partial(_read, data), partial(_prepare, schema, splitting), data.seed)
        shuffled = runners.run(conversion, source)
        return shuffled, shuffled.tally.findings

    first = Splitting(data.split.without(SPLITS) if data.split.column else data.cut)
    schema, shuffled = with_schema(files, data, partial(attempt, first))
    # Unary plus keeps the splits that have rows.
    cut = data.split.without(+shuffled.tally.examples) if data.split.column else data.cut
    if cut != first.cut:
        shuffled, _ = attempt(Splitting(cut), schema)
    fields = _described(conversion, schema, shuffled.tally)
    groups = find_groups(data, fields, shuffled.tally.samples, shuffled.tally.examples.total(), cut.test)
    if groups and groups.last:
        shuffled, _ = attempt(Splitting(cut, groups), schema)
        fields = _described(conversion, schema, shuffled.tally)
    tally = shuffled.tally
    schema.annotate(fields, tally.findings)
    fields["warnings"] += [*tally.keys.warnings(), *passed_over(conversion.listings.values())]
    fields["repeated_rows"] = tally.keys.repeated_rows
    for target in data.targets:
        fields["warnings"] += leaks(tally.samples, fields | {"target": target})
    if groups:
        fields |= {"groups": groups.column, "groups_held_out": bool(groups.last)}
        fields["warnings"] += [] if data.groups else [groups_warning(groups.column, bool(groups.last))]
    key = sorted(data.key or (name for name in schema.types if tally.findings.signs[name]["hashed"]))
    return conversion.manifest(tally.skipped, **fields, split_key=key, shards=shuffled.write(), examples=tally.examples)


def _described(conversion: Conversion, schema: Schema, tally: Tally) -> dict[str, Any]:
    data, rows = conversion.data, tally.examples.total()
    tally.skipped.check(rows + tally.skipped.count, data.max_bad, "rows", schema.advice(tally.findings))
    conversion.require_training(tally.examples, tally.skipped)
    stored = {name: kind for name, kind in schema.types.items() if name in tally.statistics}
    fields = describe(data, conversion.source, stored, tally.statistics, rows)
    if data.weight and not (schema.types[data.weight] in NUMBERS and tally.statistics[data.weight].mean):
        raise BadInput(f"{conversion.source}: '{data.weight}' (data.weight) must hold numbers, and some above 0.")
    return fields


def _read(data: Data, file: SourceFile) -> Iterator[tuple[Split, Block]]:
    return ((file.split, block) for block in read_source(file, data))


def _prepare(schema: Schema, splitting: Splitting, placed: tuple[Split, Block]) -> Rows:
    data, split, batch = schema.data, placed[0], placed[1](schema.hints)
    if split != "train" and not data.features:
        _warn_of_lacking_columns(batch, schema, split)
    cells = dict(batch.columns)
    bad = schema.apply(batch)
    batch.keep(~bad)
    for target in data.targets:
        unlabelled = absent(batch.columns[target])
        batch.skipped.add(int(unlabelled.sum()), batch.places(unlabelled, f"'{target}' is missing"), bad=False)
        batch.keep(~unlabelled)
        if unlabelled.any() and schema.readings[target] == TEXT and target not in schema.special:
            _warn_of_lost_class(batch, schema, target, cells[target])
    for name in filter(None, [data.weight, data.split.column]):
        _skip(batch, absent(batch.columns[name]), f"'{name}' is missing")
    if data.weight and schema.types[data.weight] in NUMBERS:
        _skip(batch, numbers_of(batch.columns[data.weight]) < 0, f"the weight '{data.weight}' is negative")
    given = own_splits.named_splits(batch, data.split.column) if data.split.column else SPLITS.index(split)
    # A row keeps its split whichever folder it lies in.
    key = data.key or [name for name in batch.columns if name not in (*batch.partitions, data.split.column)]
    if pinned := set(map(folded, data.hashed or ())):
        key = [name for name in key if folded(name) in pinned] or key
    for name in key:
        batch.findings.signs[name]["hashed"] += 1
    hashed = {name: batch.hashed.get(name, batch.columns[name]) for name in key}
    splits = split_by_hash(hashed, splitting.cut, given)
    if excluded := set(map(folded, data.exclude)):
        batch.columns = {name: values for name, values in batch.columns.items() if folded(name) not in excluded}
    if groups := splitting.groups:
        splits[groups.held_out(batch.columns[groups.column]) & (given == 0)] = SPLITS.index("test")
    training = splits == 0
    statistics = {name: measure(data, name, values, training) for name, values in batch.columns.items()}
    tally = Tally(statistics, batch.skipped, batch.findings, keys=Keys.of(row_hashes(hashed)) if data.key else Keys())
    return Rows(with_rests(batch.columns, schema.precise), splits, tally, batch.columns if data.target else None)


def _skip(batch: Batch, bad: np.ndarray, reason: str) -> None:
    batch.skipped.add(int(bad.sum()), batch.places(bad, reason))
    batch.keep(~bad)


def _warn_of_lacking_columns(batch: Batch, schema: Schema, split: Split) -> None:
    held = set(map(folded, batch.columns))
    for name in schema.readings:
        if folded(name) not in held:
            why = f"It has no column '{name}', so that is missing in its {split} rows."
            fix = "Add the column, or leave it out of data.features."
            batch.findings.warnings[f"lacks {name}"] = Problem(where=batch.file, why=why, fix=fix)


def _warn_of_lost_class(batch: Batch, schema: Schema, target: str, cells: pa.Array) -> None:
    words = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    words = words.filter(pc.is_in(pc.utf8_lower(words), pa.array(["na", "nan", "null"])))
    if len(words) and schema.data.missing is None:
        batch.findings.warnings["lost class"] = Problem(
            where=f"column '{target}'",
            why=f"'{words[0]}' is taken for a missing value, so its rows were skipped.",
            fix="If it names a class, list the true markers in data.missing, or give [] for none.",
        )
