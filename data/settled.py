"""What a retraining takes over of how the data behind the model in service was read."""

from typing import Any

from tpuline.data.categories import MAX_CATEGORIES, Categories
from tpuline.job.data import KINDS, Data
from tpuline.job.documents.manifest import Column, Manifest
from tpuline.job.spelling import Spelling

CONVENTIONS = {"decimal", "date_order"}
OVERSHOOT = 0.25
"""Of an image's scale: numbers that go farther beyond it get a new one."""


def conventions(served: Manifest) -> dict[str, Spelling]:
    found = {column.name: Spelling(**column.spelling.model_dump(include=CONVENTIONS)) for column in served.columns}
    return {name: spelling for name, spelling in found.items() if spelling}


def carried_over(served: Manifest, found: Manifest, data: Data) -> dict[str, Spelling]:
    """Empty unless the new files alone would have some column read in another way."""
    was = {name: served.column(name) for name in served.used} if "settled" in KINDS[found.kind].keys else {}
    kept = {column.name: _kept(was[column.name], column, data) for column in found.columns if column.name in was}
    # Where one column's convention is in doubt, it counts whether the others have kept theirs.
    settled = conventions(served) if any(CONVENTIONS & each.keys() for each in kept.values()) else dict(data.settled)
    for name in filter(kept.get, kept):
        settled[name] = settled.get(name, Spelling()).model_copy(update=kept[name])
    return settled if any(kept.values()) else {}


def _kept(was: Column, now: Column, data: Data) -> dict[str, Any]:
    old, new = was.spelling.model_dump(), now.spelling.model_dump()
    keys = {"time": ["date_order", "zone"], "float": ["decimal"], "integer": ["decimal"]}.get(now.type, [])
    kept = {key: old[key] for key in keys if key in old and old[key] != new.get(key)}
    kept |= {key: old[key] for key in ("first_year", "unit") if key in old and key not in new and now.type == "time"}
    if (levels := was.spelling.levels) and now.spelling.levels and levels != now.spelling.levels:
        (low, high), room = now.spelling.levels, OVERSHOOT * (levels[1] - levels[0])
        kept |= {"levels": levels} if levels[0] - room <= low and high <= levels[1] + room else {}
    if was.type != "category" or was.numbered or now.name in data.types:
        return kept
    if was.special in ("NA", "declared") and data.missing is None and not now.special and now.missing:
        kept["missing"] = was.spelling.missing
    if was.spelling.as_text and now.type in ("integer", "float"):
        kept["as_text"] = True
    return kept | ({"values": values} if (values := _respellings(was, now)) else {})


def _respellings(was: Column, now: Column) -> dict[str, str]:
    """The values that the model knows under other names."""
    if len(was.vocabulary) > MAX_CATEGORIES:
        return {}
    flags = ["0", "1"] if now.is_flag else []
    known, spellings = Categories(was), {value: value for value in now.vocabulary or flags} | now.spelling.values
    found = {stored: known.find(spelt) for spelt, stored in spellings.items() if known.has_seen(spelt)}
    return {stored: usual for stored, usual in found.items() if usual and usual != stored and stored not in known.exact}
