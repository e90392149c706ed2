"""What a retraining takes over of how the data behind the model in service was read."""

from typing import Any

from tpuline.data.categories import MAX_CATEGORIES, Categories
from tpuline.job.data import KINDS, Data
from tpuline.job.manifest import Column, Manifest
from tpuline.job.spelling import Spelling

OVERSHOOT = 0.25
"""Of an image's scale: numbers that go farther beyond it get a new one."""


def conventions(served: Manifest) -> dict[str, Spelling]:
    """The decimal marks and date orders."""
    found = {
        each.name: Spelling(**each.spelling.model_dump(include={"decimal", "date_order"})) for each in served.columns
    }
    return {name: spelling for name, spelling in found.items() if spelling}


def carried_over(served: Manifest, found: Manifest, data: Data) -> dict[str, Spelling]:
    """For each column that the new files alone would have read in another way."""
    was = {name: served.column(name) for name in served.used} if "settled" in KINDS[found.kind].keys else {}
    settled = {each.name: _spelling(was[each.name], each, data) for each in found.columns if each.name in was}
    return {name: spelling for name, spelling in settled.items() if spelling}


def _spelling(was: Column, now: Column, data: Data) -> Spelling:
    old, new = was.spelling, now.spelling
    kept: dict[str, Any] = {}
    if now.type == was.type == "time":
        kept = {key: getattr(old, key) for key in ("date_order", "first_year", "zone", "unit") if not getattr(new, key)}
    if old.decimal == "," and new.decimal == ".":
        kept["decimal"] = old.decimal
    if old.levels and new.levels and old.levels != new.levels:
        (low, high), room = old.levels, OVERSHOOT * (old.levels[1] - old.levels[0])
        kept["levels"] = old.levels if low - room <= new.levels[0] and new.levels[1] <= high + room else None
    if was.type == "category" and not was.numbered and now.name not in data.types:
        flags = ["0", "1"] if now.type == "integer" and 0 <= (now.min or 0) <= (now.max or 0) <= 1 else []
        known = Categories(was)
        seen = filter(known.has_seen, now.vocabulary or flags) if len(was.vocabulary) <= MAX_CATEGORIES else ()
        kept["values"] = {value: usual for value in seen if (usual := known.find(value)) and usual != value}
    # Its own conventions must still hold, where they came from the same model.
    return Spelling(**data.settled.get(now.name, Spelling()).model_dump() | kept) if Spelling(**kept) else Spelling()
