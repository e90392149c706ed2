"""The special cases of times: numbers and periods that stand for them, and dates whose century or zone is open."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.arrays import absent, floats_of, numbers_of, unread
from tpuline.data.conversion import Findings
from tpuline.data.rows import numbered_times as numbered
from tpuline.data.rows.batch import folded
from tpuline.data.rows.cells import NO_NUMBER, Reading, read_cells, tidied
from tpuline.data.rows.dates import TIME, first_year_of, period_start, zones_named
from tpuline.data.rows.special import NEARLY_ALL, Plain, Special
from tpuline.data.rows.zones import changes_meaning, zone_of
from tpuline.job.data import Data
from tpuline.job.spelling import SERIALS, UNIX_UNITS, Spelling

DATE_NAME = re.compile(r"(?i:date(time)?|datum|fecha|timestamp)(?![a-z])|^(?i:day|week|month|period)$")
ISO = r"^\d{4}-\d\d-\d\d([ T][\d:.]+)?$"
LONG_YEAR = r"^[^:]*\d{4}|\s\d{4}$"
PROBE = 128
STRAY = 0.02
BIRTH = re.compile(r"(?i)birth|born|\bdob\b|geburt|naissance")


def count_time_signs(column: Plain, data: Data, findings: Findings) -> None:
    name, reading = column.name, column.reading
    if reading.type == "time" and reading.convention != "unix":
        _of_dates(column, findings)
    if findings.signs[name]["period"]:
        periods = column.cells.cast(pa.string()).drop_null().unique()
        short = periods.filter(pc.invert(pc.match_substring_regex(periods, r"\d{4}"))).to_pylist()
        starts = filter(None, (period_start(text.strip()) for text in short))
        findings.signs[name].update(f"year {start.year % 100}" for start in starts)
    timed = name == data.time_column or (data.kind == "timeseries" and folded(name) == "time")
    if reading.convention != "unix" and not (reading.numeric and (timed or DATE_NAME.search(name))):
        return
    numbers = _numbers(column, data)
    found = {"serial": len(numbers) - numbered.from_serials(numbers, _serial_bounds(column)).null_count}
    if timed or reading.convention == "unix":
        known = numbers[~np.isnan(numbers)]
        found |= {"unix": int(numbered.are_recent(known).sum())}
        counts = np.bincount(numbered.unit_places(known)).tolist()
        found |= {f"unit {unit}": count for unit, count in zip(UNIX_UNITS, counts, strict=False)}
        if not numbered.from_digits(_digits(known[:1])).null_count:
            found["digits"] = len(known) - numbered.from_digits(_digits(known)).null_count
    findings.signs[name].update(found)


def time_case(name: str, reading: Reading, findings: Findings, data: Data, wanted: bool) -> Special | None:
    """`wanted`: a time is looked for here. In a table, a period is as good a category as any."""
    signs, earlier = findings.signs[name], data.settled.get(name, Spelling())
    if data.types.get(name, "time") != "time" or name in data.targets:
        return None
    years = [int(sign.split()[1]) for sign in signs if sign.startswith("year ")]
    past = bool(BIRTH.search(name)) or (data.kind == "timeseries" and min(years, default=0) >= 30)
    first_year, most = years and (first_year_of(years, past) or earlier.first_year), NEARLY_ALL * signs["present"]
    if signs["serial"] >= most > 0 and (wanted or data.kind == "table"):
        return Special("serials")
    if wanted and signs["period"] > signs["present"] / 2:
        return Special("periods", spelling=Spelling(first_year=first_year or 0))
    if wanted and signs["digits"] >= most > 0:
        return Special("digits")
    if wanted and reading.numeric and signs["unix"] >= most > 0:
        return Special("unix")
    if reading.convention == "unix" and (unit := earlier.unit or _unit(signs)):
        return Special("unix", spelling=Spelling(unit=unit))
    if reading.type != "time" or reading.convention == "unix":
        return None
    zone = column_zone(name, findings, data)
    matters = zone and any(changes_meaning(named, zone) for named, _ in findings.zones.get(name, ()))
    spelling = Spelling(first_year=first_year or 0, zone=zone if matters else "")
    return Special("dates", spelling=spelling) if spelling else None


def column_zone(name: str, findings: Findings, data: Data) -> str:
    named = [sighting for sighting in findings.zones.get(name, ()) if sighting[0]]
    usual = 2 * findings.signs[name]["zoned"] > findings.signs[name]["probed"]
    earlier = data.settled.get(name, Spelling()).zone
    return (zone_of(named, earlier) if usual else "") or earlier


def read_special_time(column: Plain, special: Special, data: Data) -> tuple[pa.Array, np.ndarray]:
    """The values, and which cells hold something that cannot be read."""
    spelling = special.spelling
    if special.case == "dates":
        reading = column.reading._replace(first_year=spelling.first_year, zone=spelling.zone)
        return read_cells(column.cells, reading, data.missing)
    cells = tidied(column.cells.cast(pa.string()), data.missing, NO_NUMBER)
    if special.case == "periods":
        values = read_periods(cells, spelling.first_year)
    elif special.case == "serials":
        values = numbered.from_serials(_numbers(column, data), _serial_bounds(column))
    elif special.case == "digits":
        values = numbered.from_digits(_digits(_numbers(column, data)))
    else:
        values = numbered.from_unix(_numbers(column, data), spelling.unit)
    return values, unread(cells, values)


def read_periods(cells: pa.Array, first_year: int) -> pa.Array:
    distinct = cells.dictionary_encode()
    starts = (period_start(text, first_year) for text in distinct.dictionary.to_pylist())
    return pa.array(starts, TIME).take(distinct.indices)


def _of_dates(column: Plain, findings: Findings) -> None:
    """Which zones some of its cells name and, if their years have two digits, all the years."""
    if not len(rows := np.flatnonzero(~absent(column.values))):
        return
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), PROBE)).astype(int)]
    probe = pc.utf8_trim_whitespace(column.cells.take(rows).cast(pa.string()))
    sightings = findings.zones.setdefault(column.name, set())
    findings.signs[column.name]["probed"] += len(probe)
    if not pc.match_substring_regex(probe, ISO).false_count:
        sightings.add(("", 0))
        return
    seconds, named = numbers_of(column.values.take(rows)), np.array(zones_named(probe))
    findings.signs[column.name]["zoned"] += int((named != "").sum())
    for zone in {*named.tolist()}:
        sightings.update((zone, int(end(seconds[named == zone])) if zone else 0) for end in (np.min, np.max))
    if 2 * pc.match_substring_regex(probe, LONG_YEAR).false_count > len(probe):
        years = pc.year(column.values).drop_null().unique().to_pylist()
        findings.signs[column.name].update(f"year {year % 100}" for year in years)


def _unit(signs: Counter[str]) -> str:
    """The finest that a column shows, where some of its times lie too near 1970 to show their own."""
    units = [unit for unit in UNIX_UNITS[1:] if signs[f"unit {unit}"] > STRAY * signs["present"]]
    mixed = units and signs[f"unit {units[-1]}"] < signs["present"]
    return units[-1] if mixed and signs["unix"] < (1 - STRAY) * signs["present"] else ""


def _numbers(column: Plain, data: Data) -> np.ndarray:
    values = column.values
    if column.reading.type == "time":
        values = read_cells(column.cells, Reading("float", data.decimal or "."), data.missing)[0]
    return floats_of(values)


def _digits(numbers: np.ndarray) -> pa.Array:
    whole = (numbers % 1 == 0) & (abs(numbers) < 1e14)
    return pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole).cast(pa.string())


def _serial_bounds(column: Plain) -> tuple[int, int]:
    dated = DATE_NAME.search(column.name) or column.reading.type == "time"
    return SERIALS if dated else numbered.RECENT_SERIALS
