"""Reads a sheet of a workbook. It is written out as CSV, whose reader knows titles, headers and totals."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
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
from tpuline.data.rows.batch import Batch, Block, folded, unmistakable
from tpuline.job.data import Data
from tpuline.job.errors import BadInput, listed, suggest

MAX_BYTES = 2**31
"""Unpacked. A sheet is held in memory whole."""
HEADER_ROWS = 100
PERCENT = re.compile(r'[^"\\]*%')


def read(path: Path, name: str, data: Data) -> Iterator[Block]:
    sheet, mark = _opened(path, name, data), data.decimal or "."
    formats = _formats(path, sheet)
    with TemporaryDirectory(prefix="tpuline-") as scratch:
        with Path(scratch, "sheet").open("w", encoding="utf-8", errors="replace", newline="") as stream:
            rows = ([*map(_text, row, formats, repeat(mark))] for row in sheet.iter_rows())
            csv.writer(stream, delimiter="|").writerows(row if any(row) else [] for row in rows)
        del sheet
        as_text = data.model_copy(update={"separator": "|", "encoding": "utf-8"})
        for block in delimited.read(Path(scratch, "sheet"), name, as_text):
            yield partial(_by_row, block)


def _by_row(block: Block, hints: Mapping[str, pa.DataType]) -> Batch:
    batch = block(hints)
    batch.unit = "row"
    return batch


def _opened(path: Path, name: str, data: Data) -> CalamineSheet:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as parts:
                check_size(name, path.stat().st_size, sum(part.file_size for part in parts.infolist()), MAX_BYTES)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            return _sheet(book, name, data)
    except PasswordError:
        raise BadInput(f"{name} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"{name} cannot be read as a workbook ({str(error)[:200]}). Save it again, or as CSV. "
            "If it is an archive, give it by itself, under a name that ends in .zip."
        ) from None


def _sheet(book: CalamineWorkbook, name: str, data: Data) -> CalamineSheet:
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if chosen := next((each for each in book.sheet_names if folded(each) == folded(data.sheet or "")), None):
        return load(chosen)
    usual = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    sheets = [load(each.name) for each in book.sheets_metadata if (each.typ, each.visible) == usual]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise BadInput(f"{name} has no sheet with cells. Add the data.")
    if data.sheet and len(sheets) > 1:
        raise BadInput(f"{name} has no sheet '{data.sheet}' (data.sheet). {suggest(data.sheet, book.sheet_names)}")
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


def _formats(path: Path, sheet: CalamineSheet) -> list[str]:
    """Each column's usual one, among its first numbers. Calamine does not tell, and openpyxl knows only .xlsx."""
    found, first = [Counter({"": 0}) for _ in range(sheet.width)], (sheet.start or (0, 0))[1] + 1
    with suppress(Exception), warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
        own = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)[sheet.name]
        for row in own.iter_rows(max_row=2 * HEADER_ROWS, min_col=first, max_col=first + sheet.width - 1):
            for counts, cell in zip(found, row, strict=False):
                counts[cell.number_format] += type(cell.value) in (int, float)
    return [counts.most_common(1)[0][0] for counts in found]


def _text(cell: object, form: str, mark: str) -> str:
    """A percentage or a padded code as the sheet shows it, and as its CSV would."""
    if not isinstance(cell, float):
        return cell.isoformat().replace("T", " ") if isinstance(cell, date | time) else str(cell).replace("\0", "")
    if percent := bool(PERCENT.match(form)):
        cell = float(f"{100 * cell:.15g}")
    text = unmistakable(cell).removesuffix(".0").replace(".", mark)
    return f"{text}%" if percent else text.zfill(len(form) * (not form.strip("0")))
