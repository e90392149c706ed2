"""Finds a delimited file's separator and header from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tpuline.components.convert.decoding import open_text
from tpuline.components.convert.rows.batch import MAX_COLUMNS, MAX_LINE, folded
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

SEPARATORS = "\t;|,"
SAMPLE_LINES = 100
NUMERIC = re.compile(r"[-+]?[\d.,:/ -]*\d")
FRACTION = re.compile(r"[-+]?\d+[.,]\d+")


@dataclass(frozen=True)
class Dialect:
    separator: str
    header_line: int
    """Where the header ends."""
    names: list[str]
    """Empty for a column to leave out."""
    padded: bool
    """Whether a space may stand before a cell's opening quote."""


def find_dialect(path: Path, name: str, data: Data) -> Dialect:
    lines = _first_lines(path, name, data.encoding)
    wanted = {folded(column) for column in [data.time, data.target, *(data.features or ())] if column}
    separators = data.separator or [one for one in SEPARATORS if any(one in line for line in lines)] or ","
    readings = [_read_with(separator, lines, wanted) for separator in separators]
    dialect = max(readings, key=lambda reading: reading[0])[1]
    place = f"{name}, line {dialect.header_line}"
    names = list(filter(None, dialect.names))
    if len(dialect.names) > MAX_COLUMNS:
        raise BadInput(f"{place}: {len(dialect.names):,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")
    numeric = all(map(NUMERIC.fullmatch, names)) or 2 * len(list(filter(FRACTION.fullmatch, names))) > len(names)
    if numeric and not wanted.intersection(names):
        raise BadInput(f"{place}: there is no header. Add a first line that names the columns.")
    repeated, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise BadInput(f"{place}: {times} columns are named '{repeated}'. Give each a name of its own.")
    return dialect


def _first_lines(path: Path, name: str, encoding: str) -> list[str]:
    lines: list[str] = []
    with open_text(path, encoding) as stream:
        while len(lines) < SAMPLE_LINES and sum(map(len, lines)) < MAX_LINE // 4:
            if not (line := stream.readline(MAX_LINE)):
                break
            if len(line) == MAX_LINE:
                raise BadInput(f"{name}, line {len(lines) + 1} is over the limit of {MAX_LINE >> 20} MB. Shorten it.")
            if "\0" in line:
                raise UnicodeError
            lines.append(line)
    if not any(map(str.strip, lines)):
        raise BadInput(f"{name} is empty. Add a header and the data.")
    return lines


def _read_with(separator: str, lines: list[str], wanted: set[str]) -> tuple[tuple[int, ...], Dialect]:
    """The header that this separator gives, after a measure of how well it fits."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = [([" ".join(cell.split()) for cell in row], reader.line_num) for row in reader]
    rows = [(cells, line) for cells, line in rows if any(cells)] or [([""], 1)]
    widths = Counter(len(cells) for cells, _ in rows)
    width = max(widths, key=lambda count: (widths[count], count))
    filled = [sum(map(bool, cells)) for cells, _ in rows]
    # A title fills few cells, a header nearly all; and the job may say what the header holds.
    enough = max(min(2, max(filled)), min(width, max(filled)) * 0.6)
    merits = [
        (len(wanted.intersection(map(folded, cells))), count >= enough and not cells[0].startswith("# "))
        for (cells, _), count in zip(rows, filled, strict=True)
    ]
    index = merits.index(max(merits))
    names, line = rows[index]
    body = [cells for cells, _ in rows[index + 1 :]]
    # Either the header or the rows may end in a separator.
    if not any(names[width:]) and not any(any(cells[len(names) :]) for cells in body if len(cells) == width):
        names = [*names, *[""] * width][:width]
    if not names[0] and any(cells[0] for cells in body):
        names[0] = "index"
    fitting = sum(len(cells) == len(names) for cells in body) if len(names) > 1 else 0
    padded = any(f'{separator} "' in text for text in lines)
    return (merits[index][0], fitting, len(names) > 1), Dialect(separator, line, names, padded)
