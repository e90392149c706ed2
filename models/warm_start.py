"""A parent's weights, fitted to its child: the same ones, with new rows for new categories."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from tpuline.job.documents.parent import Growth, Parent
from tpuline.job.errors import BadInput
from tpuline.models.pretrained.backbone import is_frozen
from tpuline.models.weights import by_path, stored_names

Steps = list[tuple[int, Growth]]
"""The axes that grow, and how."""


def match_parent(model: keras.Model, parent: Parent) -> dict[str, tuple[str, Steps]]:
    """For each weight, its name in the parent's file and how it grows. Raises BadInput at the first that differs."""

    def refusal(*reasons: str) -> BadInput:
        return BadInput(
            f"train.start_from: the model no longer matches version {parent.version}: "
            f"{'; '.join(filter(None, reasons))}. Undo that change, or remove train.start_from to start from nothing."
        )

    shapes = {path: tuple(weight.shape) for path, weight in by_path(model.weights).items() if not is_frozen(weight)}
    names, matched = stored_names(list(parent.shapes), shapes), {}
    for path, shape in shapes.items():
        if path not in names:
            raise refusal(f"weight '{path}' is new", parent.difference)
        if (steps := _steps(was := parent.shapes[names[path]], shape, parent.growths)) is None:
            raise refusal(f"weight '{path}' was {was}, and is now {shape}", parent.difference)
        matched[path] = names[path], steps
    if gone := next((path for path in names if path not in shapes), None):
        raise refusal(f"weight '{gone}' is gone", parent.difference)
    if parent.difference:
        raise refusal(parent.difference)
    return matched


def inherited_weights(model: keras.Model, parent: Parent, file: Path) -> Iterator[tuple[str, np.ndarray]]:
    """One at a time."""
    with np.load(file) as archive:
        for path, (name, steps) in match_parent(model, parent).items():
            array = archive[name]
            for axis, growth in steps:
                array = _grown(array, axis, growth)
            yield path, array


def _steps(was: tuple[int, ...], shape: tuple[int, ...], growths: list[Growth]) -> Steps | None:
    if len(was) != len(shape):
        return None
    steps = []
    for axis, lengths in enumerate(zip(was, shape, strict=True)):
        if lengths[0] != lengths[1]:
            if not (fitting := [growth for growth in growths if growth.lengths == lengths]):
                return None
            # Where an input and a target grew alike: a kernel's last axis is that of its outputs.
            steps.append((axis, fitting[-1 if axis == len(shape) - 1 else 0]))
    return steps


def _grown(array: np.ndarray, axis: int, growth: Growth) -> np.ndarray:
    rows = np.moveaxis(array, axis, 0)
    # A vector may hold scales or variances, for which zero is no start.
    fill = growth.fill if array.ndim > 1 else "mean"
    grown = np.full((growth.lengths[1], *rows.shape[1:]), rows.mean(axis=0) if fill == "mean" else 0, array.dtype)
    taken = given = 0
    for old, new in growth.blocks:
        grown[given : given + old] = rows[taken : taken + old]
        if fill == "first":
            grown[given + old : given + new] = rows[taken]
        taken, given = taken + old, given + new
    return np.moveaxis(grown, 0, axis)
