"""Losses over a horizon, in which some steps may have no value."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from tpuline.job.errors import BadInput
from tpuline.models.spec import Field


class Pinball(keras.losses.Loss):
    """Lowest where each row of the outputs is its quantile of the target. Outputs are (batch, quantiles, steps)."""

    def __init__(self, quantiles: Sequence[float]) -> None:
        super().__init__(name="pinball", dtype="float32")
        self.quantiles = list(quantiles)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        truth, levels = y_true[:, None], ops.array(self.quantiles, "float32")[:, None]
        errors = ops.where(ops.isnan(truth), 0.0, truth - y_pred)
        return 2 * ops.mean(errors * (levels - ops.cast(errors < 0, "float32")), axis=(1, 2))


def quantiles_of(model: keras.Model) -> list[float]:
    """Empty for a model that forecasts one value a step."""
    return next((loss.quantiles for loss in keras.tree.flatten(model.loss) if isinstance(loss, Pinball)), [])


def check_forecast(model: keras.Model, horizon: int, output: object, origin: str, target: Field) -> None:
    """The steps may be an axis of their own, if it is the first."""
    if not isinstance(output, keras.KerasTensor):
        raise BadInput(f"{origin} has several outputs, and a forecast is one. Return a single tensor.")
    if quantiles_of(model) or None in (shape := output.shape[1:]):
        return
    if math.prod(shape) != target.size or (len(shape) > 1 and shape[0] != horizon):
        raise BadInput(
            f"{origin} gives each window an output of shape {shape}, but a horizon of {horizon} needs "
            f"{target.shape}. End the model with Dense(spec.outputs)."
        )


def pass_over_gaps(model: keras.Model) -> None:
    """Makes any loss and any metric leave out the steps that have no value."""
    for method in () if quantiles_of(model) else ("compute_loss", "compute_metrics"):
        vars(model)[method] = partial(_without_gaps, getattr(model, method))


def _without_gaps(
    compute: Callable[..., Any], x: Any = None, y: Any = None, y_pred: Any = None, *others: Any, **options: Any
) -> Any:
    """A missing target is taken to be just what the model answered."""
    if y is not None and y_pred is not None:
        y_pred = keras.tree.map_structure(lambda truth, answer: ops.reshape(answer, (-1, truth.shape[1])), y, y_pred)
        y = keras.tree.map_structure(_or_answer, y, y_pred)
    return compute(x, y, y_pred, *others, **options)


def _or_answer(truth: Any, answer: Any) -> Any:
    return ops.where(ops.isnan(truth), ops.stop_gradient(ops.cast(answer, "float32")), truth)
