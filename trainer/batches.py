"""What travels to the devices in a batch, and what they make of it before the model sees it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras

from tpuline.job.augment import Augment
from tpuline.job.training import Train
from tpuline.models.preprocessing.preprocess import scaled
from tpuline.models.spec import Spec
from tpuline.trainer.augment import DRAWS, augmented

Make = Callable[[tuple[int, ...], str], Any]
"""Gives what stands for a tensor of this shape and dtype."""


class Weighted(NamedTuple):
    """Travels in the place of the targets, where rows or classes have weights."""

    y: Any
    sample_weight: Any
    """A weight for each row of each target."""


def train_batch(spec: Spec, settings: Train, make: Make, *leading: int) -> list[Any]:
    """Inputs, targets and, for images that are to be changed, each one's random numbers."""
    return [*_pair(spec, settings, make, leading), *([make((*leading, DRAWS), "float32")] if settings.augment else [])]


def test_batch(spec: Spec, settings: Train, make: Make, *leading: int) -> list[Any]:
    """Inputs, targets, and the share of an example that each row stands for."""
    return [*_pair(spec, settings, make, leading), make(leading, "float32")]


def prepared(batch: Sequence[Any], augment: Augment | None = None) -> tuple[Any, ...]:
    """As Keras gives it to a step: inputs, targets and, if there are any, weights."""
    x, y, *draws = batch
    x = augmented(x, draws[0], augment) if augment else keras.tree.map_structure(scaled, x)
    return (x, *y) if isinstance(y, Weighted) else (x, y)


def _pair(spec: Spec, settings: Train, make: Make, leading: tuple[int, ...]) -> tuple[Any, Any]:
    x, y = spec.batch(make, *leading, sent=True)
    if spec.weighted or settings.class_weight:
        return x, Weighted(y, keras.tree.map_structure(lambda _: make(leading, "float32"), spec.y))
    return x, y
