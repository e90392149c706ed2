"""Reads a sheet of a workbook. It is written out as CSV, whose reader knows titles, headers and totals."""

import csv
import re
import zipfile
from collections.abc import Iterator, Mapping
from datetime import date, time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tpuline.data.archives import check_size
from tpuline.data.rows import delimited
from tpuline.data.rows.batch import Batch, Block, folded
from tpuline.job.data import Data
from tpuline.job.errors import BadInput, listed

MAX_BYTES = 2**31
"""Unpacked. A sheet is held in memory whole."""
HEADER_ROWS = 100
THOUSANDS_OR_NOT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    with TemporaryDirectory(prefix="tpuline-") as scratch:
        with Path(scratch, "sheet").open("w", encoding="utf-8", errors="replace", newline="") as stream:
            rows = ([_text(cell, data.decimal or ".") for cell in row] for row in _rows(path, name, data))
            csv.writer(stream, delimiter="|").writerows(row if any(row) else [] for row in rows)
        as_text = data.model_copy(update={"separator": "|", "encoding": "utf-8"})
        for block in delimited.read(Path(scratch, "sheet"), name, as_text):
            yield partial(_by_row, block)


def _by_row(block: Block, hints: Mapping[str, pa.DataType]) -> Batch:
    batch = block(hints)
    batch.unit = "row"
    return batch


def _rows(path: Path, name: str, data: Data) -> Iterator[list]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as parts:
                check_size(name, path.stat().st_size, sum(part.file_size for part in parts.infolist()), MAX_BYTES)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            return _sheet(book, name, data).iter_rows()
    except PasswordError:
        raise BadInput(f"{name} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"{name} cannot be read as a workbook ({str(error)[:200]}). Save it again, or as CSV. "
            "If it is an archive, end its name in .zip, and keep it out of other archives."
        ) from None


def _sheet(book: CalamineWorkbook, name: str, data: Data) -> CalamineSheet:
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if chosen := next((each for each in book.sheet_names if folded(each) == folded(data.sheet or "")), None):
        return load(chosen)
    usual = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    sheets = [load(each.name) for each in book.sheets_metadata if (each.typ, each.visible) == usual]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise BadInput(f"{name} has no sheet with cells. Add the data.")
    wanted = {folded(column) for column in (*data.targets, *(data.features or ()), *data.rename)}

    def named(sheet: CalamineSheet) -> int:
        """A sheet that describes the columns has their names too, but one to a row."""
        rows = sheet.to_python(nrows=HEADER_ROWS)
        return max(len(wanted.intersection(folded(str(cell)) for cell in row)) for row in rows)

    counts = [*map(named, sheets)]
    if counts.count(max(counts)) > 1:
        raise BadInput(
            f"{name} has several sheets that may hold the data: {listed([repr(each.name) for each in sheets])}. "
            "Name one in data.sheet, or save it by itself."
        )
    return sheets[counts.index(max(counts))]


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return (text + "0" * bool(THOUSANDS_OR_NOT.fullmatch(text))).replace(".", decimal)
    return cell.isoformat().replace("T", " ") if isinstance(cell, date | time) else str(cell).replace("\0", "")
