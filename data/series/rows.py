"""What one series and many have in common: rows with a time, in splits that follow one another."""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import absent
from tpuline.data.columns import NUMBERS
from tpuline.data.conversion import Conversion
from tpuline.data.own_splits import apart
from tpuline.data.rows.batch import Batch, Block
from tpuline.data.rows.files import read_source, row_files
from tpuline.data.rows.schema import Schema
from tpuline.data.sources import SourceFile
from tpuline.job.data import Data, Split
from tpuline.job.documents.manifest import SPLITS
from tpuline.job.errors import BadInput

RECENT = 14
"""A series' newest rows, whose level the summary shows."""
PROBED_TIMES = 32
OWN_ROWS_ONLY = "Give each split's files only its own rows: a window looks back across splits by itself."


def series_files(conversion: Conversion) -> list[SourceFile]:
    return apart(file for files in conversion.files_by_split.values() for file in row_files(files))


def numbered_blocks(conversion: Conversion, data: Data) -> Iterator[tuple[int, tuple[Split, Block]]]:
    return enumerate((file.split, block) for file in series_files(conversion) for block in read_source(file, data))


def find_time(schema: Schema) -> str | None:
    return schema.data.time_column or next((name for name, kind in schema.types.items() if kind == "time"), None)


def placed_rows(schema: Schema, block: Block, needed: list[str]) -> Batch:
    """Typed, and without the rows that lack a `needed` value. One with any other unreadable value stays."""
    batch = block(schema.hints)
    bad = schema.apply(batch)
    for name in needed:
        lacking = absent(batch.columns[name])
        batch.skipped.add(int((lacking & ~bad).sum()), batch.places(lacking & ~bad, f"'{name}' is missing"))
        batch.keep(~lacking)
        bad = bad[~lacking]
    return batch


def check_types(conversion: Conversion, schema: Schema, time: str | None) -> None:
    types = schema.types
    for key, name, fitting in (("time", time, ("time",)), *(("target", name, ()) for name in schema.data.targets)):
        if name and types[name] not in (*NUMBERS, *fitting):
            raise BadInput(
                f"{conversion.source}: column '{name}' holds {types[name]} values, and a series' {key} must be "
                f"{'dates or ' * len(fitting)}numbers. Change data.{key}, or give the column's type in data.types."
            )


def given_rows(data: Data, splits: np.ndarray) -> dict[Split, int]:
    """For each held-out split with a source of its own, how many of these rows came from there."""
    own = data.source if isinstance(data.source, dict) else ()
    return {split: int((splits == SPLITS.index(split)).sum()) for split in SPLITS[1:] if split in own}


def out_of_order(place: str, split: int, following: int) -> BadInput:
    return BadInput(
        f"{place}: this {SPLITS[split]} row is older than a {SPLITS[following]} row of its series, so the model would "
        "learn from the future. Give train the oldest rows of each series, and test the newest."
    )


def series_keys(columns: Mapping[str, pa.Array], names: list[str], rows: int) -> pa.Array:
    """For each row, a text that stands for its series."""
    parts = [columns[name].cast(pa.string()) for name in names] or [pa.repeat("", rows)]
    return reduce(lambda left, right: pc.binary_join_element_wise(left, right, "\0"), parts)


def concatenated(parts: list[pa.RecordBatch], rows: np.ndarray) -> dict[str, pa.Array]:
    """These rows of the parts laid end to end. A part's whole dictionary does not come along."""
    columns = {}
    for name, like in zip(parts[0].schema.names, parts[0].columns, strict=True):
        coded = pa.types.is_dictionary(like.type)
        values = pa.concat_arrays([part[name].dictionary_decode() if coded else part[name] for part in parts])
        columns[name] = values.take(rows).dictionary_encode() if coded else values.take(rows)
    return columns
