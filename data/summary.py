"""What a person wants to know of a converted dataset."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from tpuline.job.data import KINDS
from tpuline.job.documents.manifest import Column, Manifest

HEADERS = ("column", "use", "type", "missing", "training values")
SHOWN_CATEGORIES = 4


def sizes(manifest: Manifest) -> str:
    """One line: the size of each split."""
    parts = ", ".join(f"{count:,} {split}" for split, count in manifest.examples.items())
    return f"{sum(manifest.examples.values()):,} {KINDS[manifest.kind].unit}: {parts}"


def column_rows(manifest: Manifest) -> list[tuple[str, ...]]:
    """A row for each column, under HEADERS."""
    panel = manifest.panel
    uses: dict[str, Sequence[str | None]] = {
        "time": [manifest.time],
        "series": panel.series if panel else [],
        "target": manifest.targets,
        "feature": manifest.features,
        "known": panel.known if panel else [],
        "weight": [manifest.weight],
        "split": [manifest.split.column],
    }
    return [
        (
            column.name,
            ", ".join(use for use, names in uses.items() if column.name in names) or "unused",
            column.type,
            f"{column.missing:,}",
            _values(column, manifest),
        )
        for column in manifest.columns
    ]


def remarks(manifest: Manifest) -> list[str]:
    lines = [
        f"Classes{f' of {column.name}' if manifest.further_targets else ''}: {_shares(column, 20)}"
        for column in map(manifest.column, manifest.targets)
        if column.type == "category"
    ]
    lines += manifest.notes
    if manifest.skipped:
        lines += [f"Skipped {manifest.skipped:,}:", *(f"  {note}" for note in manifest.skipped_notes)]
        if (more := manifest.skipped - len(manifest.skipped_notes)) > 0:
            lines.append(f"  and {more:,} more")
    return [*lines, *(f"Warning: {warning}" for warning in manifest.warnings)]


def _values(column: Column, manifest: Manifest) -> str:
    if column.type == "image":
        return " x ".join(map(str, manifest.image_shape or ()))
    if column.type == "category":
        return _shares(column, SHOWN_CATEGORIES)
    if column.vocabulary:
        return f"{len(column.vocabulary):,} distinct characters"
    if column.min is None or column.max is None:
        return ""
    if column.type == "time":
        moments = (datetime(1970, 1, 1) + timedelta(seconds=seconds) for seconds in (column.min, column.max))
        return " to ".join(str(moment).removesuffix(" 00:00:00") for moment in moments)
    figures = ".14g" if column.precise else ".6g"
    digits = ".0f" if column.type == "integer" else figures
    lately = "" if column.recent is None else f"; lately {column.recent:{figures}}"
    return f"{column.min:{digits}} to {column.max:{digits}}, mean {column.mean:{figures}}{lately}"


def _shares(column: Column, shown: int) -> str:
    ranked = sorted(zip(column.vocabulary, column.counts, strict=True), key=lambda pair: -pair[1])
    total = sum(column.counts) or 1
    parts = [f"{repr(value[:40])[1:-1]} {count / total:.0%}" for value, count in ranked[:shown]]
    return ", ".join(parts) + (f" and {len(ranked) - shown:,} more" if len(ranked) > shown else "")
