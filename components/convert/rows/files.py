"""Reads a file of rows, in whichever format it is."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath

import pyarrow as pa

from tpuline.components.convert.decoding import explained, first_bytes
from tpuline.components.convert.rows.batch import Batch, Block, folded
from tpuline.components.convert.sources import SourceFile
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "delimited"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonlines"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def row_files(files: list[SourceFile]) -> list[SourceFile]:
    """Without the README and the like that lie beside the data."""
    return [file for file in files if _format(file.name)] or files


def read_source(file: SourceFile, data: Data) -> Iterator[Block]:
    with file.on_disk() as path:
        yield from read_file(path, file.name, data)


def read_file(path: Path, name: str, data: Data) -> Iterator[Block]:
    """Cells are text or numbers. A column that the job names has the job's spelling."""
    spellings = {folded(column): column for column in named_columns(data)}
    with explained(name, data.encoding):
        magic = first_bytes(path, 4)
        if magic in ARCHIVES:
            raise BadInput(f"{name} is a workbook or a zip archive. Save or unpack it as CSV.")
        reader = "parquet" if magic == b"PAR1" else _format(name) or "delimited"
        for block in import_module(f"tpuline.components.convert.rows.{reader}").read(path, name, data):
            yield partial(_parse, block, name, spellings)


def _parse(block: Block, name: str, spellings: dict[str, str], hints: Mapping[str, pa.DataType]) -> Batch:
    with explained(name):
        batch = block(hints)
    respell(batch, spellings)
    return batch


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
        "key": data.key,
        "features": data.features,
        "time": [data.time],
        "target": [data.target],
    }
    return {name: key for key, names in keys.items() for name in names or () if name}


def _format(name: str) -> str | None:
    return FORMATS.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
