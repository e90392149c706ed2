"""Finds a delimited file's separator and header from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from tpuline.data.categories import MISSING
from tpuline.data.decoding import text_lines
from tpuline.data.rows.batch import MAX_BLANK_LINES, MAX_COLUMNS, MAX_LINE, distinct_names, folded
from tpuline.data.rows.lines import GAPS, quote_strays, tabbed
from tpuline.job.data import Data
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem

SEPARATORS = "\t;|,"
SAMPLE_LINES = 100
NUMERIC = re.compile(r"[-+]?[\d.,:/ -]*\d")
FRACTION = re.compile(r"[-+]?\d+[.,]\d+")
YEAR = re.compile(r"(1[89]|2[01])\d\d")
MOSTLY = 0.9

Row = list[str]


class WrongWidth(BadInput):
    """A file has more or fewer columns than data.columns names."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    header_line: int
    """Where the header ends; 0 if there is none."""
    names: list[str]
    """As the header has them: some may be empty, or alike."""
    padded: bool
    """Whether a space may stand before a cell's opening quote."""
    gap: str = ""
    """For aligned columns, which of GAPS is turned into the separator."""
    warnings: dict[str, Problem] = field(default_factory=dict)

    @cached_property
    def columns(self) -> list[str]:
        return distinct_names(self.names)


@dataclass
class Guess:
    dialect: Dialect
    body: list[Row]
    named: int
    """How many of the job's columns its header has."""

    @property
    def fitting(self) -> list[Row]:
        return [row for row in self.body if len(row) == len(self.dialect.names)]

    @property
    def merit(self) -> tuple[int, ...]:
        several = len(self.dialect.names) > 1
        return self.named, len(self.fitting) * several, several, sum(len(row) > 1 for row in self.body)

    @property
    def fits(self) -> bool:
        return len(self.dialect.names) > 1 and len(self.fitting) >= MOSTLY * len(self.body) > 0

    def columns(self) -> tuple[list[str], list[str]]:
        """The header's cells over numbers, and those that their own column repeats."""
        rows = [row for row in self.fitting if row != self.dialect.names]
        over_numbers, repeated = [], []
        for name, *cells in zip(self.dialect.names, *rows, strict=True):
            cells = [cell for cell in cells if cell and cell.lower() not in MISSING]
            if cells and sum(bool(NUMERIC.fullmatch(cell)) for cell in cells) >= MOSTLY * len(cells):
                over_numbers.append(name)
            elif name in cells:
                repeated.append(name)
        return [name for name in over_numbers if name and name.lower() not in MISSING], repeated


def find_dialect(path: Path, name: str, data: Data) -> Dialect:
    lines = _first_lines(path, name, data.encoding)
    time = None if data.time_parts else data.time_column
    columns = [*data.time_parts, time, *data.targets, *(data.features or ())]
    wanted = {folded(column) for column in columns if column}
    guess = _best_guess(name, lines, data, wanted)
    dialect, place = guess.dialect, f"{name}, line {guess.dialect.header_line}"
    if len(dialect.names) > MAX_COLUMNS:
        raise BadInput(f"{place}: {len(dialect.names):,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")
    if data.columns and not dialect.header_line and not guess.fitting:
        width = Counter(map(len, guess.body)).most_common(1)[0][0]
        raise WrongWidth(
            f"{name} has {width} columns, and data.columns names {len(data.columns)}. Name each, in order."
        )
    if not data.columns and not guess.named and _header_is_a_row(guess):
        raise BadInput(f"{place}: there is no header. Name the columns, in order, in data.columns, or add a header.")
    needed, known = wanted - set(map(folded, data.rename)), {*wanted, *map(folded, [*data.exclude, *data.rename])}
    for own, given in zip(dialect.names, dialect.columns, strict=True):
        if own and own != given:
            if folded(own) in needed and folded(given) not in known:
                raise BadInput(
                    f"{place}: several columns are named '{own}'. Give each a name of its own or, to use the first, "
                    f"list '{given}' in data.exclude."
                )
            why, fix = f"Several columns are named '{own}', so a later one is '{given}'.", "Give each its own name."
            dialect.warnings.setdefault("repeated name", Problem(where=place, why=why, fix=fix))
    return dialect


def _first_lines(path: Path, name: str, encoding: str) -> list[str]:
    """Blank lines come on top of the sample's size."""
    lines: list[str] = []
    size = filled = 0
    for line in text_lines(path, name, encoding, MAX_LINE):
        if len(line) == MAX_LINE:
            raise BadInput(f"{name}, line {len(lines) + 1} is over the limit of {MAX_LINE >> 20} MB. Shorten it.")
        lines.append(line)
        size, filled = size + len(line), filled + (not line.isspace())
        if filled == SAMPLE_LINES or size >= MAX_LINE // 4 or len(lines) - filled > MAX_BLANK_LINES:
            break
    if not filled:
        raise BadInput(f"{name} is empty, or begins with a long run of blank lines. Put the data at its top.")
    while lines[-1].isspace():
        lines.pop()
    return lines


def _best_guess(name: str, lines: list[str], data: Data, wanted: set[str]) -> Guess:
    separators = data.separator or [one for one in SEPARATORS if any(one in line for line in lines)] or ","
    best = max((_guess(name, lines, one, "", wanted, data.columns) for one in separators), key=lambda one: one.merit)
    if data.separator not in (None, " ") or (best.fits and best.named >= len(wanted)):
        return best
    aligned = max((_guess(name, lines, "\t", gap, wanted, data.columns) for gap in GAPS), key=lambda one: one.merit)
    if data.columns and not best.fitting and all(len(row) == 1 for row in best.body):
        return aligned
    if not aligned.fits or aligned.named < best.named:
        return best
    # A single column of text has spaces too.
    tabular = data.columns or data.separator or aligned.columns()[0] or re.search(r'\S  +\S|" "', lines[-1])
    return aligned if aligned.named > best.named or (tabular and not best.fits) else best


def _guess(name: str, lines: list[str], separator: str, gap: str, wanted: set[str], given: list[str] | None) -> Guess:
    """The header that this separator gives."""
    if separator == "\t":
        text = "".join(lines).encode()
        text = tabbed(text, gap).removeprefix(b"#\t") if gap else text
        tabs = Counter(line.count(b"\t") for line in text.split(b"\n") if line.strip()) or Counter([0])
        text = quote_strays(text, separator, tabs.most_common(1)[0][0] + 1)[0]
        lines = [f"{line}\n" for line in text.decode().split("\n")]
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    numbered = [([" ".join(cell.split()) for cell in row], reader.line_num) for row in reader if row]
    numbered = [(cells, line) for cells, line in numbered if any(cells)] or [([""], 1)]
    rows = [cells for cells, _ in numbered]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda count: (widths[count], count))
    index = _header_index(rows, width, set() if given else wanted, aligned=bool(gap))
    (names, line), body = numbered[index], rows[index + 1 :]
    dialect = Dialect(
        separator, line, _padded(names, body, width), any(f'{separator} "' in text for text in lines), gap
    )
    guess = Guess(dialect, body, len(wanted.intersection(map(folded, names))))
    quoted = bool(body) and lines[numbered[index + 1][1] - 1].startswith('"')
    if given:
        guess = _with_given_names(name, guess, given, rows, width)
    elif len(dialect.names) == width - 1 and _has_row_names(body, width, quoted):
        guess.dialect = replace(dialect, names=["index", *dialect.names])
        if not quoted:
            why = "The header has one name fewer than the rows have cells, so their first is taken for a row's name."
            fix = "If another column lacks its name, add it."
            dialect.warnings["row names"] = Problem(where=f"{name}, line {line}", why=why, fix=fix)
    if not guess.dialect.names[0] and any(cells[0] for cells in body):
        guess.dialect.names[0] = "index"
    return guess


def _header_index(rows: list[Row], width: int, wanted: set[str], aligned: bool) -> int:
    """A title fills few cells, a header nearly all; and the job may say what the header holds."""
    filled = [sum(map(bool, cells)) for cells in rows]
    enough = max(min(2, max(filled)), min(width, max(filled)) * 0.6)
    full = [count >= enough and not cells[0].startswith("# ") for cells, count in zip(rows, filled, strict=True)]
    if aligned:  # A title's words are cells too, but no row of the table follows it.
        full = [
            width - 1 <= len(cells) <= width == len(below) and any(map(NUMERIC.fullmatch, below))
            for cells, below in pairwise([*rows, []])
        ]
    merits = [(len(wanted.intersection(map(folded, cells))), one) for cells, one in zip(rows, full, strict=True)]
    return merits.index(max(merits))


def _padded(names: Row, body: list[Row], width: int) -> Row:
    """Either the header or the rows may end in a separator."""
    if not any(names[width:]) and not any(any(cells[len(names) :]) for cells in body if len(cells) == width):
        return [*names, *[""] * width][:width]
    return names


def _with_given_names(name: str, guess: Guess, given: list[str], rows: list[Row], width: int) -> Guess:
    """Some of a job's files may have a header after all, as may those that `predict` is given."""
    dialect, known = guess.dialect, list(map(folded, given))
    own = [folded(cell) for cell in dialect.names if cell]
    shared = [cell for cell in own if cell in known]
    if 2 * len(shared) > len(own) or len(shared) > 1:
        if len(own) != len(known) or any(own.index(cell) != known.index(cell) for cell in shared):
            return guess
    elif not (over_numbers := guess.columns()[0]) or any(map(NUMERIC.fullmatch, over_numbers)):
        dialect = replace(dialect, header_line=0)
    else:
        why, fix = "This is taken for a header, and data.columns stands in its place.", "If it is a row, fix it."
        dialect.warnings["header"] = Problem(where=f"{name}, line {dialect.header_line}", why=why, fix=fix)
    body = guess.body if dialect.header_line else rows
    guess = Guess(replace(dialect, names=_padded(list(given), body, width)), body, 0)
    return replace(guess, named=len(given)) if guess.fitting else guess


def _has_row_names(body: list[Row], width: int, quoted: bool) -> bool:
    """R and pandas put a name before each row, and none for it in the header."""
    firsts = [row[0] for row in body if len(row) == width]
    if len(set(firsts)) < max(len(firsts), MOSTLY * len(body)):
        return False
    counted = all(map(str.isdecimal, firsts)) and all(int(one) < int(other) for one, other in pairwise(firsts))
    return quoted or (width > 2 and (counted or not any(map(NUMERIC.fullmatch, firsts))))


def _header_is_a_row(guess: Guess) -> bool:
    names = list(filter(None, guess.dialect.names))
    if all(map(NUMERIC.fullmatch, names)) or 2 * len(list(filter(FRACTION.fullmatch, names))) > len(names):
        return True
    over_numbers, repeated = guess.columns()
    if not over_numbers:
        return 2 * len(repeated) >= len(names)
    if not all(map(NUMERIC.fullmatch, over_numbers)):
        return False
    # Years, days, or a count from 0 or 1 do head columns.
    keys = [[(len(part), part) for part in re.findall(r"\d+", name)] for name in over_numbers]
    rising = all(one < other for one, other in pairwise(keys)) and (len(keys) > 2 or over_numbers[0] in ("0", "1"))
    return bool(repeated) or not (rising or all(map(YEAR.fullmatch, over_numbers)))
