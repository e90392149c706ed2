"""Reads Parquet as batches of cells."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from tpuline.data.decoding import GZIP, first_bytes, open_bytes
from tpuline.data.rows.batch import BLOCK, Batch, Block, as_cells
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

MAX_ROWS = 32_768
PANDAS_INDEX = "__index_level_0__"


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    with _unpacked(path) as source, ParquetFile(source, buffer_size=BLOCK // 8, pre_buffer=False) as file:
        rows = file.metadata.num_rows
        if not rows:
            raise BadInput(f"{name} has no rows. Add the data.")
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        row = 1
        for part in file.iter_batches(max(1, min(MAX_ROWS, BLOCK * rows // max(size, 1))), use_threads=False):
            yield partial(_batch, name, part, row)
            row += len(part)


@contextmanager
def _unpacked(path: Path) -> Iterator[Path | IO[bytes]]:
    """Parquet is read from its end, and gzip only from its start."""
    if first_bytes(path, 3) != GZIP:
        yield path
        return
    with open_bytes(path) as stream, TemporaryFile() as file:
        if (magic := stream.read(4)) != b"PAR1":
            raise OSError("it is no Parquet file")
        file.write(magic)
        shutil.copyfileobj(stream, file)
        yield file


def _batch(name: str, part: pa.RecordBatch, row: int, hints: object) -> Batch:
    columns = as_cells(pa.table(part))
    columns.pop(PANDAS_INDEX, None)
    return Batch(name, columns, np.arange(row, row + len(part)), unit="row")
