"""Reads a file of rows, in whichever format it is."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import unquote

import pyarrow as pa

from tpuline.data.archives import ARCHIVE
from tpuline.data.decoding import explained, marked_as
from tpuline.data.rows.batch import Batch, Block, folded
from tpuline.data.rows.cells import NO_NUMBER, tidied
from tpuline.data.rows.dates import join_time
from tpuline.data.sources import SourceFile
from tpuline.job.data import Data
from tpuline.job.errors import BadInput, listed, suggest
from tpuline.job.problem import Problem

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "delimited"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonlines"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
}
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
UNFINISHED = re.compile(r"(^|/)_([^/=]*/|[^/.]*$|[^/]*\.json$)")
"""What Spark and Hive keep beside a table: its logs and its marks."""

File = TypeVar("File")


def row_files(files: list[File], name_of: Callable[[File], str] = attrgetter("name")) -> list[File]:
    """Without the README and the like that lie beside the data. There, a workbook is its copy or its description."""
    files = [file for file in files if not UNFINISHED.search(name_of(file))] or files
    known = [file for file in files if _format(name_of(file))]
    return [file for file in known if _format(name_of(file)) != "workbook"] or known or files


def passed_over(listings: Iterable[list[SourceFile]]) -> Iterator[Problem]:
    for files in listings:
        others = {file.name for file in files} - {file.name for file in row_files(files)}
        if names := sorted(name for name in others if ARCHIVE.search(name) or _format(name)):
            why = f"Archives, workbooks and what begins with _ are passed over beside other data: {listed(names, 3)}."
            yield Problem(where="data.source", why=why, fix="If they hold more rows, put those beside the others.")


def read_source(file: SourceFile, data: Data) -> Iterator[Block]:
    with file.on_disk() as path:
        yield from read_file(path, file.name, data)


def read_file(path: Path, name: str, data: Data) -> Iterator[Block]:
    """Cells are text or numbers. A column that the job names has the job's spelling."""
    with explained(name, data.encoding):
        for block in import_module(f"tpuline.data.rows.{_reader(path, name)}").read(path, name, data):
            yield partial(_parse, block, name, data)


def _reader(path: Path, name: str) -> str:
    if (marked := marked_as(path)) and marked != "gzip":
        return marked
    named = _format(name)  # Some programs give text a workbook's name.
    return named if named and named != "workbook" else "delimited"


def _parse(block: Block, name: str, data: Data, hints: Mapping[str, pa.DataType]) -> Batch:
    with explained(name):
        batch = block(hints)
    _rename(batch, data)
    named = named_columns(data)
    spellings = {folded(column): column for column in [*named, *data.time_parts]}
    for column, value in partitions(name).items():
        wanted = folded(column) in spellings or not data.features
        if wanted and folded(column) not in map(folded, batch.columns):
            batch.columns[column] = pa.repeat(pa.scalar(value, pa.string()), len(batch))
            batch.partitions.append(spellings.get(folded(column), column))
    respell(batch, spellings)
    _exclude(batch, data)
    if data.time_parts and batch.columns.keys() >= set(data.time_parts):
        cells = [batch.columns[part] if part in named else batch.columns.pop(part) for part in data.time_parts]
        tidy = [tidied(values.cast(pa.string()), data.missing, NO_NUMBER) for values in cells]
        time = join_time(dict(zip(map(folded, data.time_parts), tidy, strict=True)))
        batch.columns[str(data.time_column)] = time
    if data.columns and not batch.separator:
        why, fix = "It names its own columns, so data.columns was not used.", "Remove the key."
        batch.findings.warnings["own names"] = Problem(where=name, why=why, fix=fix)
    return batch


def _rename(batch: Batch, data: Data) -> None:
    renamed, olds = {folded(old): new for old, new in data.rename.items()}, dict[str, str]()
    for old in batch.columns if renamed else ():
        if (other := olds.setdefault(new := renamed.get(folded(old), old), old)) != old:
            raise BadInput(
                f"{batch.file}: data.rename makes '{new}' of both '{other}' and '{old}'. Remove one of them."
            )
    batch.columns = {renamed.get(folded(name), name): cells for name, cells in batch.columns.items()}
    batch.declared = {folded(renamed.get(name, name)) for name in batch.declared}


def _exclude(batch: Batch, data: Data) -> None:
    """One that chooses the rows' splits stays until it has done so."""
    excluded = {folded(name): name for name in data.exclude}
    for name in [name for name in batch.columns if folded(name) in excluded] if excluded else ():
        batch.findings.excluded.add(excluded[folded(name)])
        if folded(name) not in map(folded, data.key or data.hashed or ()):
            del batch.columns[name]


def partitions(name: str) -> dict[str, str | None]:
    """The columns that Hive, Spark and pandas keep in folders' names, as in year=2024/part-0.parquet."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        unquote(key): None if value == NO_PARTITION else unquote(value) for key, sign, value in pairs if key and sign
    }


def respell(batch: Batch, spellings: dict[str, str]) -> None:
    """Columns such as `x` and `X`, side by side, keep their own names."""
    alike = Counter(map(folded, batch.columns))
    batch.columns = {
        spellings.get(folded(name), name) if alike[folded(name)] == 1 else name: cells
        for name, cells in batch.columns.items()
    }


def named_columns(data: Data) -> dict[str, str]:
    """Each column that the job names, with the key that does."""
    keys = {
        "types": data.types,
        "weight": [data.weight],
        "split.column": [data.split.column],
        "key": data.key,
        "groups": data.groups,
        "features": data.features,
        "time": [data.time_column],
        "series": data.series,
        "known": data.known,
        "target": data.targets,
    }
    return {name: key for key, names in keys.items() for name in names or () if name}


def require(batch: Batch, data: Data, needed: Mapping[str, str]) -> None:
    """`needed` holds the reason for each column."""
    for name, reason in needed.items():
        if name not in batch.columns:
            parts = data.time_parts if name == data.time_column else []
            lacking = next((part for part in parts if part not in batch.columns), name)
            advice = suggest(lacking, batch.columns)
            if batch.separator and not data.columns and not needed.keys() & batch.columns.keys():
                advice += " If the file has no header, name its columns in data.columns."
            raise BadInput(f"{batch.file} has no column '{lacking}'{reason}. {advice}")


def _format(name: str) -> str | None:
    return FORMATS.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
