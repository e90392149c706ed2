"""Chooses one reading for each column, from how many cells each reading takes. Where two fit, it asks."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import numbers_of
from tpuline.data.categories import TRUTH
from tpuline.data.rows.batch import Batch, folded
from tpuline.data.rows.cells import CURRENCY, NO_NUMBER, TEXT, Reading, read_cells, read_plainly, tidied, unmarked
from tpuline.data.rows.dates import ORDERS
from tpuline.data.rows.files import named_columns, respell
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput

PROBE = 100
FRACTION = r"\.(\d?[1-9]|\d{3,}[1-9])$"
"""Neither a whole number, nor one with a point between its thousands."""
LOOKS = {
    **dict.fromkeys(".,", rf"^[-(]?{CURRENCY}?[^a-df-z]*[\d０-９][^a-df-z]*{CURRENCY}?\)?$"),
    **dict.fromkeys(ORDERS, r"\d\D+\d|\d{8}|[a-z]{3}\W+\d|\d\W+[a-z]{3}"),
}
"""By convention, what all of a reading's cells match. Trying a reading costs far more than this test."""
EXACT_IN_FLOAT32 = 2**24
FEW_HUNDREDS = 3
NO_VALUES = {99, 999}
"""Sentinels, which say nothing of how the other numbers are written."""


class Ambiguous(BadInput):
    """Two readings fit. More rows may settle it."""


@dataclass
class Evidence:
    present: int = 0
    fits: Counter[Reading] = field(default_factory=Counter)
    disputes: dict[frozenset[Reading], tuple[str, str]] = field(default_factory=dict)
    """The place and the text of a cell that two readings take differently."""
    fractional: set[str] = field(default_factory=set)
    """The decimal marks with which whole numbers are spelled, if they are small enough for a float to hold exactly."""
    flags: int = 0
    """The cells that say true or false, in any way."""
    undotted: set[float] = field(default_factory=set)
    """The largest of the numbers that have no dot."""
    padded: bool = False
    """Whether a number such as 1.250 ends in a zero."""
    semicolons: bool = False
    declared: bool = False


def infer_readings(
    batches: Iterable[Batch], data: Data, settled: Collection[str] = (), *, asks: bool = True
) -> dict[str, Reading]:
    """A reading for each column that is not settled. Unless it `asks`, one that is in doubt has no convention."""
    evidence: dict[str, Evidence] = {}
    for batch in batches:
        respell(batch, {folded(name): name for name in [*settled, *evidence]})
        for name in batch.columns:
            if name not in settled:
                _weigh(batch, name, data, evidence.setdefault(name, Evidence()))
    best = {name: _best(found, _candidates(data, data.types.get(name))) for name, found in evidence.items()}
    shown = {name: fitting[0].convention for name, fitting in best.items() if len(fitting) == 1}
    earlier = {name: {each.decimal, each.date_order} for name, each in data.settled.items()}
    changed = {convention for name, convention in shown.items() if convention not in earlier.get(name, ())}
    readings = {}
    for name, fitting in best.items():
        disputes = [found for pair, found in evidence[name].disputes.items() if pair <= set(fitting)]
        reading = _chosen(fitting, evidence[name], disputes, [changed, earlier.get(name, set()), {*shown.values()}])
        if not reading and asks:
            if not data.features or name in named_columns(data) or (data.kind == "timeseries" and not data.time):
                raise Ambiguous(_question(*disputes[0], name, fitting))
            reading = TEXT  # No model is given it, so nobody need be asked.
        readings[name] = reading or fitting[0]._replace(convention="")
    return readings


def _chosen(
    fitting: list[Reading], evidence: Evidence, disputes: list[tuple[str, str]], hints: list[set[str]]
) -> Reading | None:
    """By the column's own cells, and then by the first `hints` that name one convention."""
    if len(fitting) == 1:
        return fitting[0]
    by_convention, dotted = {each.convention: each for each in fitting}, bool(disputes) and "," not in disputes[0][1]
    undotted = evidence.undotted - NO_VALUES
    below_a_thousand = 0 < max(undotted, default=0) < 1000
    # 950, 975 and 1.000: a program that writes three decimals gives them to every number.
    if dotted and evidence.padded and below_a_thousand and sum(each >= 100 for each in undotted) >= FEW_HUNDREDS:
        return by_convention[","]
    for conventions in hints:
        if len(agreeing := conventions & by_convention.keys()) == 1:
            return by_convention[agreeing.pop()]
    if not fitting[0].numeric:
        return None if disputes else Reading("time")
    doubted = disputes and (not dotted or evidence.semicolons or below_a_thousand)
    return None if doubted and not evidence.declared else by_convention["."]


def _candidates(data: Data, wanted: ColumnType | None) -> list[Reading]:
    """In order of preference."""
    marks = data.decimal or ".,"
    integers, floats = [Reading("integer", mark) for mark in marks], [Reading("float", mark) for mark in marks]
    times = [Reading("time", order) for order in ([data.date_order] if data.date_order else ORDERS)]
    return {
        None: [*integers, *floats, *times, Reading("boolean"), TEXT],
        "integer": integers,
        "float": floats,
        "time": [*times, Reading("time", "unix")],
    }.get(wanted, [TEXT])


def _weigh(batch: Batch, name: str, data: Data, evidence: Evidence) -> None:
    candidates = [reading for reading in _candidates(data, data.types.get(name)) if reading != TEXT]
    numeric = [reading for reading in candidates if reading.numeric]
    if not candidates or (cells := unmarked(batch.columns[name], data.missing)).null_count == len(cells):
        return
    evidence.semicolons |= batch.separator == ";"
    evidence.declared |= folded(name) in batch.declared
    if plain := _plainly_fitting(cells, numeric):
        if plain == numeric and (numbers := read_plainly(cells, Reading("integer"))):
            evidence.undotted.update(_largest(numbers))
            evidence.flags += pc.is_in(numbers, pa.array([0, 1])).true_count
        evidence.present += len(cells) - cells.null_count
        evidence.fits.update(dict.fromkeys(plain, len(cells) - cells.null_count))
        return
    text = tidied(cells.cast(pa.string()), data.missing, NO_NUMBER)
    present = text.drop_null()
    evidence.present += len(present)
    probe = present.take(np.arange(0, len(present), len(present) // PROBE + 1))
    found: dict[Reading, pa.Array] = {}
    if _flags(probe) == len(probe):
        evidence.flags += _flags(present)
    for reading in candidates:
        if not pc.match_substring_regex(probe, LOOKS.get(reading.convention, ""), ignore_case=True).true_count:
            continue
        # A reading that fails on much of the probe cannot win, and is not tried on every cell.
        best = max((len(values) - values.null_count for values in found.values()), default=0)
        if best == len(present) and not any(_kin(reading, other) for other in found):
            break
        spelt = reading._replace(convention=".") if reading.numeric and pa.types.is_floating(cells.type) else reading
        taken = len(probe) - read_cells(probe, spelt, data.missing)[0].null_count
        if taken and taken >= len(probe) * max(0.3, 0.8 * best / len(present)):
            found[reading] = read_cells(text, spelt, data.missing)[0]
    evidence.fits.update({reading: len(values) - values.null_count for reading, values in found.items()})
    for reading, values in found.items():
        if reading.convention == ",":
            evidence.undotted.update(_largest(values.filter(pc.invert(pc.match_substring(text, ".")))))
            evidence.padded |= bool(pc.match_substring_regex(present, r"\.\d\d0").true_count)
        if reading.type == "integer" and pc.max(pc.abs(values)).as_py() <= EXACT_IN_FLOAT32:
            marked = pc.match_substring(present, reading.convention).true_count
            evidence.fractional.update([reading.convention] if pa.types.is_floating(cells.type) or marked else ())
    for one, other in combinations(found, 2):
        if _kin(one, other) and "unix" not in (one.convention, other.convention):
            left, right = (
                found[key].cast(pa.float64(), safe=False) if key in numeric else found[key] for key in (one, other)
            )
            if (row := pc.index(pc.not_equal(left, right), True).as_py()) >= 0:
                evidence.disputes.setdefault(frozenset((one, other)), (batch.place(row), text[row].as_py()))


def _plainly_fitting(cells: pa.Array, numeric: list[Reading]) -> list[Reading]:
    """The readings of a column of plain numbers, where one cast settles them."""
    if numeric and not pa.types.is_floating(cells.type) and read_plainly(cells, Reading("integer")):
        return numeric
    pointed = Reading("float", ".")
    fractions = pointed in numeric and pc.match_substring_regex(cells[:PROBE].cast(pa.string()), FRACTION).true_count
    return [pointed] if fractions and read_plainly(cells, pointed) else []


def _flags(cells: pa.Array) -> int:
    return pc.is_in(pc.utf8_lower(cells), pa.array([*TRUTH, "1.0", "0.0"])).true_count


def _largest(numbers: pa.Array) -> list[float]:
    return np.unique(numbers_of(numbers))[-2 * FEW_HUNDREDS :].tolist()


def _kin(one: Reading, other: Reading) -> bool:
    return one.type == other.type or (one.numeric and other.numeric)


def _best(evidence: Evidence, candidates: list[Reading]) -> list[Reading]:
    """The readings that take the most cells, one for each convention."""
    most = max(evidence.fits.values(), default=0)
    if TEXT in candidates and (2 * most < evidence.present or most < evidence.flags == evidence.present):
        return [TEXT]
    fitting = [reading for reading in candidates if evidence.fits[reading] == most]
    if Reading("boolean") in fitting and 0 < most < evidence.present:
        return [TEXT]
    by_convention: dict[str, Reading] = {}
    for reading in fitting:
        open_to_it = reading.convention not in by_convention or reading.convention in evidence.fractional
        if _kin(reading, fitting[0]) and open_to_it:
            by_convention[reading.convention] = reading
    return list(by_convention.values())


def _question(place: str, text: str, name: str, fitting: list[Reading]) -> str:
    opening = f"{place}: '{text}' in '{name}'"
    if fitting[0].type == "time":
        orders = " or ".join(reading.convention for reading in fitting)
        return f"{opening}, like all its other dates, fits more than one order. Set data.date_order to {orders}."
    return f"""{opening} may hold a decimal mark or a thousands mark. Set data.decimal to "." or ","."""
