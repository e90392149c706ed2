"""Times that are written as numbers: Unix times, a spreadsheet's serials, and digits such as 20240131."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.rows.dates import TIME, read_times
from tpuline.job.spelling import SERIAL_OF_1970, SERIALS, UNIX_UNIT_STARTS, UNIX_UNITS

RECENT_SERIALS = SERIAL_OF_1970, 54_789
"""From 1970 to 2049, for a column whose name does not speak of dates."""
RECENT_SECONDS = 10**8, 4_102_444_800
"""From 1973 to 2099."""
LAST_SECOND = 253_402_300_800
DIGITS = r"^((?:18|19|20)\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?$"


def unit_places(numbers: np.ndarray) -> np.ndarray:
    """Each one's place in UNIX_UNITS, by its size."""
    return np.searchsorted(UNIX_UNIT_STARTS, abs(numbers), "right")


def unix_seconds(numbers: np.ndarray, unit: str = "") -> np.ndarray:
    return numbers / 1000.0 ** (UNIX_UNITS.index(unit) if unit else unit_places(numbers))


def are_recent(numbers: np.ndarray) -> np.ndarray:
    seconds = unix_seconds(numbers)
    return (seconds >= RECENT_SECONDS[0]) & (seconds < RECENT_SECONDS[1])


def from_unix(numbers: np.ndarray, unit: str = "") -> pa.Array:
    """`numbers` are NaN where there is none."""
    seconds = unix_seconds(numbers, unit)
    dated = abs(seconds) < LAST_SECOND
    return pa.array(np.rint(np.where(dated, seconds, 0) * 1e6).astype(np.int64), TIME, mask=~dated)


def from_serials(days: np.ndarray, bounds: tuple[int, int] = SERIALS) -> pa.Array:
    """To the second. A fraction is the time of day."""
    dated = (days >= bounds[0]) & (days <= bounds[1])
    seconds = np.rint((np.where(dated, days, 0) - SERIAL_OF_1970) * 86400.0).astype(np.int64)
    return pa.array(seconds * 10**6, TIME, mask=~dated)


def from_digits(cells: pa.Array, zone: str = "") -> pa.Array:
    """A year and a month, and then as many smaller parts as there are."""
    cells = pc.if_else(pc.match_substring_regex(cells, DIGITS), cells, None)
    whole = pc.utf8_rpad(pc.replace_substring_regex(pc.utf8_rpad(cells, 7, "-"), "-", "01"), 14, "0")
    return read_times(whole, "", zone=zone)
