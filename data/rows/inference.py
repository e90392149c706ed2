"""Chooses one reading for each column, from how many cells each reading takes. Where two fit, it asks."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.rows.batch import Batch, folded
from tpuline.data.rows.cells import NO_NUMBER, TEXT, Reading, read_cells, read_plainly, tidied, unmarked
from tpuline.data.rows.files import named_columns, respell
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput

PROBE = 100
FRACTION = r"\.(\d?[1-9]|\d{3,}[1-9])$"
"""Neither a whole number, nor one with a point between its thousands."""
LOOKS = {
    **dict.fromkeys(".,", r"^[^a-df-z]*\d[^a-df-z]*$"),
    **dict.fromkeys(["dmy", "mdy", "ymd"], r"\d\D+\d|\d{8}|[a-z]{3}\W+\d|\d\W+[a-z]{3}"),
}
"""By convention, what all of a reading's cells match. Trying a reading costs far more than this test."""
EXACT_IN_FLOAT32 = 2**24


class Ambiguous(BadInput):
    """Two readings fit. More rows may settle it."""


@dataclass
class Evidence:
    present: int = 0
    fits: Counter[Reading] = field(default_factory=Counter)
    disputes: dict[frozenset[Reading], tuple[str, str]] = field(default_factory=dict)
    """The place and the text of a cell that two readings take differently."""
    fractional: bool = False
    """Whether numbers are spelled with a decimal mark, yet small enough for a float to hold exactly."""


def infer_readings(batches: Iterable[Batch], data: Data, settled: Collection[str] = ()) -> dict[str, Reading]:
    """A reading for each column that is not settled."""
    evidence: dict[str, Evidence] = {}
    semicolons = False
    for batch in batches:
        respell(batch, {folded(name): name for name in [*settled, *evidence]})
        semicolons |= batch.separator == ";"
        for name in batch.columns:
            if name not in settled:
                _weigh(batch, name, data, evidence.setdefault(name, Evidence()))
    best = {name: _best(found, _candidates(data, data.types.get(name))) for name, found in evidence.items()}
    rivals = {name: [pair for pair in evidence[name].disputes if pair <= set(best[name])] for name in best}
    shown = {fitting[0].convention for fitting in best.values() if len(fitting) == 1}
    for name, fitting in best.items():
        if rivals[name]:
            place, text = evidence[name].disputes[rivals[name][0]]
            # Other columns may show the file's convention; and 1.234 is only in doubt among semicolons.
            agreeing = [reading for reading in fitting if reading.convention in shown]
            if len(agreeing) != 1 and (fitting[0].type == "time" or "," in text or semicolons):
                if not data.features or name in named_columns(data) or (data.kind == "timeseries" and not data.time):
                    raise Ambiguous(_question(place, name, text, fitting))
                best[name] = [TEXT]  # No model is given it, so nobody need be asked.
                continue
            best[name] = agreeing if len(agreeing) == 1 else [one for one in fitting if one.convention == "."]
    return {name: fitting[0] for name, fitting in best.items()}


def _candidates(data: Data, wanted: ColumnType | None) -> list[Reading]:
    """In order of preference."""
    marks = data.decimal or ".,"
    integers, floats = [Reading("integer", mark) for mark in marks], [Reading("float", mark) for mark in marks]
    times = [Reading("time", order) for order in ([data.date_order] if data.date_order else ["dmy", "mdy", "ymd"])]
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
    if plain := _plainly_fitting(cells, numeric):
        evidence.present += len(cells) - cells.null_count
        evidence.fits.update(dict.fromkeys(plain, len(cells) - cells.null_count))
        return
    text = tidied(cells.cast(pa.string()), data.missing, NO_NUMBER)
    present = text.drop_null()
    evidence.present += len(present)
    probe = present.take(np.arange(0, len(present), len(present) // PROBE + 1))
    found: dict[Reading, pa.Array] = {}
    for reading in candidates:
        if not pc.match_substring_regex(probe, LOOKS.get(reading.convention, ""), ignore_case=True).true_count:
            continue
        # A reading that fails on much of the probe cannot win, and is not tried on every cell.
        best = max((len(values) - values.null_count for values in found.values()), default=0)
        if best == len(present) and not any(_kin(reading, other) for other in found):
            break
        taken = len(probe) - read_cells(probe, reading, data.missing)[0].null_count
        if taken and taken >= len(probe) * max(0.3, 0.8 * best / len(present)):
            found[reading] = read_cells(text, reading, data.missing)[0]
    evidence.fits.update({reading: len(values) - values.null_count for reading, values in found.items()})
    for reading, values in found.items():
        if reading.type == "integer" and pc.max(pc.abs(values)).as_py() <= EXACT_IN_FLOAT32:
            marked = pc.match_substring(present, reading.convention).true_count
            evidence.fractional |= pa.types.is_floating(cells.type) or bool(marked)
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


def _kin(one: Reading, other: Reading) -> bool:
    return one.type == other.type or (one.numeric and other.numeric)


def _best(evidence: Evidence, candidates: list[Reading]) -> list[Reading]:
    """The readings that take the most cells, one for each convention."""
    most = max(evidence.fits.values(), default=0)
    if TEXT in candidates and evidence.present and 2 * most < evidence.present:
        return [TEXT]
    fitting = [reading for reading in candidates if evidence.fits[reading] == most]
    if Reading("boolean") in fitting and 0 < most < evidence.present:
        return [TEXT]
    by_convention: dict[str, Reading] = {}
    for reading in fitting:
        if _kin(reading, fitting[0]) and (evidence.fractional or reading.convention not in by_convention):
            by_convention[reading.convention] = reading
    return list(by_convention.values())


def _question(place: str, name: str, text: str, fitting: list[Reading]) -> str:
    opening = f"{place}: '{text}' in '{name}'"
    if fitting[0].type == "time":
        orders = " or ".join(reading.convention for reading in fitting)
        return f"{opening}, like all its other dates, fits more than one order. Set data.date_order to {orders}."
    return f"""{opening} may hold a decimal mark or a thousands mark. Set data.decimal to "." or ","."""
