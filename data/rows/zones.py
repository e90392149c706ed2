"""Time zones as cells name them: +02:00, CEST or Europe/Berlin."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

PLACES = {
    "Europe": "Berlin London Athens Lisbon Moscow",
    "America": "New_York Chicago Denver Los_Angeles Anchorage Halifax St_Johns Phoenix Panama Puerto_Rico",
    "Asia": "Kolkata Shanghai Tokyo Seoul Hong_Kong Karachi Jerusalem Jakarta Makassar Jayapura Manila",
    "Australia": "Sydney Brisbane Adelaide Darwin Perth",
    "Pacific": "Auckland Honolulu Guam",
    "Africa": "Johannesburg Lagos Maputo Nairobi",
}
ZONES = [*(f"{region}/{city}" for region, cities in PLACES.items() for city in cities.split()), "Europe/Dublin"]
"""Between them, they have the usual abbreviations. Of several that share one, as for CST, the first is taken."""
OTHER_NAMES = {
    **dict.fromkeys(["z", "ut", "utc", "gmt"], "+00:00"),
    **dict.fromkeys(["sgt", "myt", "pht"], "+08:00"),
    **{"mez": "+01:00", "mesz": "+02:00", "trt": "+03:00", "gst": "+04:00", "npt": "+05:45", "ict": "+07:00"},
    **{"brt": "-03:00", "art": "-03:00", "cot": "-05:00", "pet": "-05:00"},
    **{"et": "America/New_York", "ct": "America/Chicago", "mt": "America/Denver", "pt": "America/Los_Angeles"},
}
"""Those that the tz database does not have."""
EPOCH = datetime(1970, 1, 1)
QUARTER_HOUR = 900
LIMITS = -62_000_000_000, 253_000_000_000
"""The seconds that `datetime` can hold, with room for an offset."""

Sighting = tuple[str, int]
"""How a cell names its zone, in lower case, and its Unix time."""


def offsets(name: str, clocks: np.ndarray, zone: str) -> np.ndarray | None:
    """In seconds, at these readings of a wall clock. `zone` is the column's. None where the name is no zone."""
    if not (found := _named(name, zone)):
        return None
    quarters, places = np.unique(clocks.clip(*LIMITS) // QUARTER_HOUR, return_inverse=True)
    moments = (EPOCH + timedelta(seconds=quarter * QUARTER_HOUR) for quarter in quarters.tolist())
    return np.array([(found.utcoffset(moment) or timedelta()).total_seconds() for moment in moments], np.int64)[places]


def zone_of(sightings: Collection[Sighting], earlier: str = "") -> str:
    """The one in which all these times were written. Empty for UTC, and where there are several."""

    def agrees(zone: str) -> bool:
        moments = ((name, min(max(seconds, LIMITS[0]), LIMITS[1])) for name, seconds in sightings)
        local = ((name, datetime.fromtimestamp(seconds, ZoneInfo(zone))) for name, seconds in moments)
        return all(OTHER_NAMES.get(name, name) in (str(at.tzname()).lower(), at.isoformat()[-6:]) for name, at in local)

    if "/" in earlier and agrees(earlier):
        return earlier
    names = {OTHER_NAMES.get(name, name).lower() for name, _ in sightings}
    if len(names) == 1 and re.search("[/:]", name := min(names)):
        return _places().get(name, "") if "/" in name else "" if name == "+00:00" else name
    return next(filter(agrees, ZONES), "")


def changes_meaning(name: str, zone: str) -> bool:
    """Whether cells that say this of their zone give other times in a column of that one."""
    return _named(name, zone) != _named(name, "")


def _named(name: str, zone: str) -> tzinfo | None:
    name = OTHER_NAMES.get(name, name or zone or "+00:00").lower()
    if name[0] in "+-":
        return datetime.strptime(name, "%z").tzinfo or UTC
    if "/" in name:
        return ZoneInfo(_places()[name]) if name in _places() else None
    known = (_abbreviations(each).get(name) for each in [zone] * ("/" in zone) + ZONES)
    return next(filter(None, known), None)


@cache
def _abbreviations(zone: str) -> dict[str, tzinfo]:
    seasons = (datetime(2020, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {str(each.tzname()).lower(): timezone(each.utcoffset() or timedelta()) for each in seasons}


@cache
def _places() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
