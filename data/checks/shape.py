"""What two manifests show by themselves: lost columns, classes that came or went, and the data's size and age."""

from collections.abc import Iterator

import numpy as np

from tpuline.data.categories import Categories, as_joined
from tpuline.data.checks.rows import FEW, SURGE
from tpuline.data.columns import ROW_NUMBERS
from tpuline.data.rows.cells import same_currency
from tpuline.job.data import KINDS
from tpuline.job.documents.manifest import Column, Manifest
from tpuline.job.errors import listed

NAMED_CLASSES = 5
SHRUNK = 0.6
SIZEABLE = 100
"""A smaller split may halve by chance."""


def lost_columns(old: Manifest, new: Manifest) -> dict[str, str]:
    """For each column that the model in service uses and a new one could not, the reason."""
    now, rows = {column.name: column for column in new.columns}, sum(new.examples.values())
    lost = {}
    for was in old.columns_named(old.used):
        if not (column := now.get(was.name)):
            lost[was.name] = "is gone"
        elif column.missing >= rows:
            lost[was.name] = (
                f"is empty in all {rows:,} rows, and was in {was.missing:,} of {sum(old.examples.values()):,}"
            )
        # Newer readers may see codes or dates in the very cells that older ones took for numbers.
        elif nature(was) != nature(column) and not (column.special and new.revision > old.revision):
            lost[was.name] = f"held {nature(was)} and now holds {nature(column)}"
        elif all(named := (was.spelling.currency, column.spelling.currency)) and not same_currency(*named):
            lost[was.name] = "was in {} and is now in {}".format(*named)
    return lost


def changed_classes(old: Column, new: Column) -> Iterator[str]:
    was, now = set(old.vocabulary), set(new.vocabulary)
    lost = was - now - new.spelling.values.keys()
    if changes := [f"{verb} {_listed(names)}" for verb, names in (("gained", now - was), ("lost", lost)) if names]:
        yield f"{' and '.join(changes)}: it had {len(was):,} classes, and has {len(now):,}"
    known = Categories(old)
    if words := {odd: usual for odd, usual in new.spelling.values.items() if not known.has_seen(odd)}:
        yield f"gained {_listed({*words})}, which may be new spellings of its classes: {as_joined(words)}"


def shrinkage(old: Manifest, new: Manifest) -> Iterator[str]:
    if new.kind == "text" and old.tokens != new.tokens:  # It is counted in passages, which now have another length.
        return
    was, now, unit = sum(old.examples.values()), sum(new.examples.values()), KINDS[new.kind].unit
    if now <= SHRUNK * was:
        yield f"it has shrunk from {was:,} {unit} to {now:,}"
    for split, count in old.examples.items() if old.split == new.split else ():
        if count >= SIZEABLE and new.examples[split] <= SHRUNK * count:
            yield f"its {split} split has shrunk from {count:,} {unit} to {new.examples[split]:,}"


def unlabelled(old: Manifest, new: Manifest, fresh: int) -> Iterator[str]:
    """A row with no target is left out, so a target that has gone empty leaves no row to judge."""
    was, now = (each.skipped + (each.panel.unvalued if each.panel else 0) for each in (old, new))
    rows, more = sum(old.examples.values()), now - was
    if more >= FEW and more / (more + max(fresh, sum(new.examples.values()) - rows)) >= was / (was + rows) + SURGE:
        notes = new.without_unused_values().skipped_notes if new.skipped > old.skipped else [f"'{new.target}' is empty"]
        yield f"{now:,} {KINDS[new.kind].unit} are skipped, and {was:,} were" + "".join(
            f" ({note})" for note in notes[-1:]
        )


def went_back(old: Manifest, new: Manifest) -> bool:
    """Whether a table's dates, or its running numbers, all lie earlier, as those of an older rolling window do."""
    before = {column.name: column for column in old.columns}
    for now in new.columns if new.kind == "table" else ():
        running = now.type == "time" or now.name.casefold() in ROW_NUMBERS or [now.name] == new.split_key
        ends = [
            (each.min, each.mean, each.max) for each in (before.get(now.name), now) if each and each.type == now.type
        ]
        if running and len(ends) == 2 and None not in (*ends[0], *ends[1]):
            was, lies = np.array(ends, float)
            shifts = was - lies
            # All three move alike, which the extremes of a date of birth do not.
            if shifts.min() > max(0.01 * np.ptp(was), shifts.max() / 2):
                return True
    return False


def nature(column: Column) -> str:
    """A whole-number column that gains a fraction is still the same column."""
    kind = {"float": "numbers", "integer": "numbers", "time": "dates", "image": "images"}.get(column.type, "text")
    kind = "numbered categories" if column.numbered else kind
    return f"lists of {column.length} {kind}" if column.length > 1 else kind


def _listed(names: set[str]) -> str:
    return listed([repr(name[:40]) for name in sorted(names)], NAMED_CLASSES)
