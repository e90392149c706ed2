"""The columns by whose values a model is scored, and the examples of each value."""

from collections.abc import Iterator

import numpy as np

from tpuline.data.rows.batch import folded
from tpuline.job.documents.manifest import Column, Manifest
from tpuline.job.errors import BadInput, suggest
from tpuline.job.schema import Job

MAX_VALUES = 1000
SHOWN_COLUMNS, SHOWN_VALUES = 3, 12


def slice_columns(job: Job, manifest: Manifest) -> list[str]:
    """`gate.slices`, as the dataset spells them."""
    fit = {folded(column.name): column.name for column in manifest.columns if _can_slice(column, manifest)}
    renamed = job.data.as_named_in(fit.values()).rename if job.data else {}
    for name in job.gate.slices:
        if folded(renamed.get(name, name)) not in fit:
            hint = suggest(name, fit.values()) if fit else "Remove the key."
            wanted = f"up to {MAX_VALUES:,} categories or whole numbers"
            raise BadInput(f"gate.slices: the data has no column '{name}' of {wanted}. {hint}")
    return list(dict.fromkeys(fit[folded(renamed.get(name, name))] for name in job.gate.slices))


def shown_columns(manifest: Manifest) -> list[str]:
    """For a report, where the job names none: the inputs with the fewest categories."""
    columns = [column for column in manifest.columns_named(manifest.features) if _can_slice(column, manifest)]
    few = [column for column in columns if 1 < len(column.vocabulary) <= SHOWN_VALUES]
    return [column.name for column in sorted(few, key=lambda column: len(column.vocabulary))[:SHOWN_COLUMNS]]


def _can_slice(column: Column, manifest: Manifest) -> bool:
    if manifest.panel and column.name in manifest.panel.series:
        return manifest.panel.count <= MAX_VALUES or len(manifest.panel.series) > 1
    values = len(column.vocabulary) if column.type == "category" else (column.max or 0) - (column.min or 0) + 1
    return column.type in ("category", "integer") and column.length == 1 and values <= MAX_VALUES


def groups(values: np.ndarray) -> Iterator[tuple[str | None, np.ndarray]]:
    """Each value, spelt out, with its rows. None is a missing one."""
    distinct, places = np.unique(values, return_inverse=True)
    rows = np.split(places.argsort(kind="stable"), np.bincount(places).cumsum()[:-1])
    for value, own in zip(distinct.tolist(), rows, strict=True):
        if isinstance(value, float):
            value = "" if np.isnan(value) else f"{value:.15g}"
        yield (value.decode(errors="replace") if isinstance(value, bytes) else value) or None, own
