"""What two manifests show by themselves: columns that are lost, and classes that came or went."""

from collections.abc import Iterator

from tpuline.job.manifest import Column, Manifest

NAMED_CLASSES = 5


def lost_columns(old: Manifest, new: Manifest) -> dict[str, str]:
    """For each column that the model in service uses and a new one could not, the reason."""
    now, rows = {column.name: column for column in new.columns}, sum(new.examples.values())
    lost = {}
    for was in map(old.column, old.used):
        if not (column := now.get(was.name)):
            lost[was.name] = "is gone"
        elif column.missing >= rows:
            lost[was.name] = (
                f"is empty in all {rows:,} rows, and was in {was.missing:,} of {sum(old.examples.values()):,}"
            )
        # Newer readers may see codes or dates in the very cells that older ones took for numbers.
        elif nature(was) != nature(column) and not (column.special and new.revision > old.revision):
            lost[was.name] = f"held {nature(was)} and now holds {nature(column)}"
    return lost


def changed_classes(old: Column, new: Column) -> Iterator[str]:
    was, now = set(old.vocabulary), set(new.vocabulary)
    changes = [f"{verb} {_listed(names)}" for verb, names in (("gained", now - was), ("lost", was - now)) if names]
    if changes:
        yield f"{' and '.join(changes)}: it had {len(was):,} classes, and has {len(now):,}"


def nature(column: Column) -> str:
    """A whole-number column that gains a fraction is still the same column."""
    kind = {"float": "numbers", "integer": "numbers", "time": "dates", "image": "images"}.get(column.type, "text")
    kind = "numbered categories" if column.numbered else kind
    return f"lists of {column.length} {kind}" if column.length > 1 else kind


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - NAMED_CLASSES:,} more" * (len(names) > NAMED_CLASSES)
    return ", ".join(repr(name[:40]) for name in sorted(names)[:NAMED_CLASSES]) + more
