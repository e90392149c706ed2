"""Reads a cell for a trained model, by what conversion settled about its column and by no other cell."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import absent, floats_of, unread
from tpuline.data.categories import TRUTH, Categories, Unknown, markers_of, sentinels_of
from tpuline.data.rows import numbered_times as numbered
from tpuline.data.rows.batch import THOUSANDS_OR_NOT
from tpuline.data.rows.cells import (
    FLOAT32_MAX,
    NO_NUMBER,
    Reading,
    currencies_of,
    only,
    read_floats,
    read_plainly,
    same_currency,
    tidied,
    unmarked,
)
from tpuline.data.rows.dates import times_by_order
from tpuline.data.rows.special import read_vectors, without_infinities
from tpuline.data.rows.special_times import read_periods
from tpuline.job.documents.manifest import Column

USUAL_MARKS = {";": ",", ",": "."}
"""By a file's separator, the decimal mark that goes with it."""
MARGIN = 10
"""So many times beyond the training values, a number is not what was meant."""
NEAR_1970 = 10**6


class Read(NamedTuple):
    values: np.ndarray
    """As an export takes them: float64 or strings. A missing one is NaN, or empty. A time keeps its fraction."""
    faults: dict[str, np.ndarray] = {}
    """By what is wrong with them, the cells that have no value."""
    two_way: np.ndarray | None = None
    """Those that another decimal mark or date order would give another value."""
    foreign: np.ndarray | None = None
    """Those that only another mark or order can read."""
    likelier: np.ndarray | None = None
    """Where the other mark gives a two-way cell a likelier value, that value. Else NaN."""


class ColumnReader:
    def __init__(self, column: Column, unknown: Unknown | None = None) -> None:
        self.column, self.spelling, self.unknown = column, column.spelling, unknown or Unknown()
        self.categories, self.markers = Categories(column), markers_of(column)
        self.sentinels = [] if column.type == "time" else sentinels_of(self.markers)

    def __call__(self, cells: pa.Array, separator: str = "") -> Read:
        if self.column.type in ("category", "text"):
            return Read(self._texts(cells.cast(pa.string()).dictionary_encode()))
        if self.column.special == "vector" or self.column.length > 1:
            tidy = self._tidy(cells)
            vectors = read_vectors(tidy, self.column.length)
            return Read(floats_of(vectors), {f"is not a list of {self.column.length} numbers": unread(tidy, vectors)})
        return self._times(cells) if self.column.type == "time" else self._numbers(cells, separator)

    @property
    def convention(self) -> str:
        return self.spelling.date_order if self.column.type == "time" else self.spelling.decimal or "."

    @property
    def advice(self) -> str:
        form = "2024-01-31" if self.column.type == "time" else f"1234{self.spelling.decimal or '.'}5"
        return "Fix it, or remove the row." if self.column.length > 1 else f"Write it as in {form}, or remove the row."

    def text(self, text: str, count: int = 1) -> str:
        """A category as the model knows it. One that it does not know is counted, and stays as it is."""
        if self.column.type == "text":
            return "" if text.strip().lower() in self.markers else text.strip()
        if (found := self.categories.find(text)) is None:
            self.unknown.add(self.column.name, text.strip(), count)
        return text.strip() if found is None else found

    def _texts(self, coded: pa.DictionaryArray) -> np.ndarray:
        places = coded.indices.fill_null(len(coded.dictionary)).to_numpy()
        texts = map(self.text, coded.dictionary.to_pylist(), np.bincount(places).tolist())
        return np.array([*texts, ""], object)[places]

    def _tidy(self, cells: pa.Array) -> pa.Array:
        return tidied(cells.cast(pa.string()), self.spelling.missing, NO_NUMBER)

    def _numbers(self, cells: pa.Array, separator: str) -> Read:
        own = self.spelling.decimal or "."
        other, faults = "," if own == "." else ".", {}
        if not pa.types.is_string(cells.type):
            usual = floats_of(cells.cast(pa.float64(), safe=False))
            infinite = abs(usual) > FLOAT32_MAX
            faults["is not a number"] = infinite & ~(np.isinf(usual) & (self.column.special == "infinities"))
            return Read(np.where(infinite | np.isin(usual, self.sentinels), np.nan, usual), faults)
        if own == "." and (
            plain := read_plainly(tidy := unmarked(cells, self.spelling.missing), Reading("float", "."))
        ):
            usual = floats_of(plain)
            others = np.where(_matching(tidy, f"^[-+]?{THOUSANDS_OR_NOT}$"), np.rint(1000 * usual), usual)
        else:
            usual, others, faults = self._spelt_numbers(cells, own, other)
        differ, merits = abs(usual - others) > 0, self._merit(others) - self._merit(usual)
        whole = self.column.type == "integer"
        likelier = differ & ((merits > 0) | (whole & (merits == 0) & (abs(others) > abs(usual))))
        # A spreadsheet changes the mark along with the separator. And whole numbers may have shown none of their own.
        unshown, fitter = whole or not self.spelling.decimal, differ & (self._fits(others) > self._fits(usual))
        turned = likelier if USUAL_MARKS.get(separator) == other else fitter & unshown
        two_way, foreign = differ & (merits >= 0) & ~turned, np.isnan(usual) & ~np.isnan(others)
        if not self.spelling.decimal:
            faults["may hold a decimal mark or a thousands mark"] = two_way & (abs(usual) > abs(others))
        values = np.where(turned | foreign, others, usual)
        values[np.isin(values, self.sentinels)] = np.nan
        return Read(values, faults, two_way, foreign, np.where(two_way & likelier, others, np.nan))

    def _spelt_numbers(self, cells: pa.Array, *marks: str) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """By each of two marks. Each distinct cell is looked at once."""
        coded = cells.dictionary_encode(null_encoding="encode")
        tidy, places = self._tidy(coded.dictionary), coded.indices.to_numpy()
        if self.column.special == "infinities":
            tidy = without_infinities(tidy)
        if self.column.is_flag:
            truths = pa.array([str(int(truth)) for truth in TRUTH.values()])
            tidy = pc.coalesce(truths.take(pc.index_in(pc.utf8_lower(tidy), pa.array(TRUTH))), tidy)
        usual, others = (read_floats(tidy, mark) for mark in marks)
        faults = {"is not a number": unread(tidy, pc.coalesce(usual, others))[places]}
        if own := self.spelling.currency:
            foreign = [bool(each) and not same_currency(each, own) for each in currencies_of(tidy).to_pylist()]
            faults[f"is not in {own}"] = np.array(foreign)[places]
        return floats_of(usual)[places], floats_of(others)[places], faults

    def _fits(self, numbers: np.ndarray) -> np.ndarray:
        """Whether each is of the size of the training values."""
        ends, sizes = [self.column.min or 0, self.column.max or 0], abs(numbers)
        least = 0 if ends[0] <= 0 <= ends[1] else min(map(abs, ends))
        return (MARGIN * sizes >= least) & (sizes <= MARGIN * max(map(abs, ends)))

    def _merit(self, numbers: np.ndarray) -> np.ndarray:
        return 2 * self._fits(numbers) + ((self.column.type == "integer") & (numbers == np.rint(numbers)))

    def _times(self, cells: pa.Array) -> Read:
        order, first_year, zone = self.spelling.date_order, self.spelling.first_year, self.spelling.zone
        reading = Reading("time", order, first_year, zone)
        if pa.types.is_string(cells.type) and (plain := read_plainly(unmarked(cells, self.spelling.missing), reading)):
            return Read(floats_of(plain))
        coded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
        tidy, places = self._tidy(coded.dictionary), coded.indices.to_numpy()
        by_order = times_by_order(tidy, first_year, zone)
        dated = ~np.all([*map(absent, by_order.values())], axis=0)
        values = pc.coalesce(by_order[order], by_order[""], self._other_times(only(tidy, pa.array(~dated))))
        lost = unread(tidy, values)
        faults = {"is not a date": lost & ~dated, "fits more than one order of day, month and year": lost & dated}
        two_way = ~absent(by_order[order]) & absent(by_order[""])
        foreign = absent(by_order[order]) & ~absent(by_order[""])
        faults = {fault: rows[places] for fault, rows in faults.items()}
        return Read(floats_of(values)[places], faults, two_way[places], foreign[places])

    def _other_times(self, tidy: pa.Array) -> pa.Array:
        numbers = floats_of(pc.coalesce(read_floats(tidy, "."), read_floats(tidy, ",")))
        found = [read_periods(only(tidy, pa.array(np.isnan(numbers))), self.spelling.first_year)]
        if self.column.special == "digits":
            found.append(numbered.from_digits(pc.replace_substring_regex(tidy, r"\.0+$", "")))
        if self.column.special == "serials" or not (self.spelling.unit or abs(self.column.min or 0) < NEAR_1970):
            found.append(numbered.from_serials(numbers))
        return pc.coalesce(*found, numbered.from_unix(numbers, self.spelling.unit))


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(False)
