"""One model of dense layers for all series, which forecasts quantiles of every step at once.

A linear map of the window carries the season. Residual blocks add what it misses, and the width of the band.
Several targets share the weights, and each sees its own past alone: inside, each is a row of the batch.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import keras
import numpy as np
from keras import layers, ops
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tpuline.models.horizons import Pinball
from tpuline.models.layers.category import CategoryEmbedding
from tpuline.models.preprocessing.window_fields import OBSERVED, VARIATION
from tpuline.models.recipes.parts import Share, warm_cosine
from tpuline.models.spec import Spec, packed

Quantiles = Annotated[Sequence[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1, max_length=99)]

EMBEDDING = 8
STEP_UNITS = 16
"""Of the small layers that look at one step's features."""
OFFSET = 0.015
"""Of a window's level. It is added before the logarithm, so that a zero has one."""
LEAST_VARIATION, LARGEST_EXPONENT = 1e-3, 8
AVERAGED_STEPS = 100


def build(
    spec: Spec,
    steps: int,
    quantiles: Quantiles = (0.1, 0.5, 0.9),
    units: PositiveInt = 128,
    blocks: NonNegativeInt = 2,
    dropout: Share = 0.2,
    weight_decay: NonNegativeFloat | None = None,
    learning_rate: PositiveFloat = 2e-3,
) -> keras.Model:
    horizon, targets, levels = spec.horizon or 1, list(spec.targets), sorted({*quantiles, 0.5})
    inputs = {name: keras.Input(field.shape, dtype=field.dtype) for name, field in spec.inputs.items()}
    histories, undo = zip(*(_logarithmic(inputs, name) for name in targets), strict=True)
    history, observed = _rows(histories), _rows([inputs[name + OBSERVED] for name in targets])
    window, own = history.shape[1], {name + ending for name in targets for ending in ("", OBSERVED, VARIATION)}
    others = [
        _channels(inputs[name], field.counts, field.added) for name, field in spec.inputs.items() if name not in own
    ]
    features = [_rows([each] * len(targets)) for each in others]
    identities = _rows([_identity(inputs, name, targets) for name in targets])
    context = _joined([identities, *(each for each in features if each.ndim == 2)])
    past = [each[:, :window] for each in features if each.ndim == 3]
    ahead = [each[:, window:] for each in features if each.ndim == 3 and each.shape[1] > window]

    seen = []
    if past:
        # Takes out of the history what the features explain, such as a promotion's peak, and notes how large that was.
        each_step = _by_step(past, history, context)
        found = _stepwise(_silent(3), each_step)
        history = history + observed * found[:, :, 0]
        context = _joined([context, ops.mean(each_step, axis=1)])
        seen.append(layers.Flatten()(found[:, :, 1:]))
    if ahead:
        seen.append(layers.Flatten()(_stepwise(_silent(2), _joined(ahead))))
    hidden = layers.Dense(units)(history) + _silent(units)(1 - observed)
    hidden = hidden + layers.Dense(units)(_joined([context, *seen]))
    for _ in range(blocks):
        inner = layers.Dropout(dropout)(layers.Dense(units, activation="relu")(hidden))
        hidden = hidden + layers.Dense(units)(inner)
    hidden = layers.Dropout(dropout)(_relu_unfused(hidden))

    middle = levels.index(0.5)
    parts = [_silent(horizon)(hidden) for _ in levels]
    parts[middle] = parts[middle] + _silent(horizon)(history)
    if ahead:
        each_step = _by_step(ahead, parts[middle], _joined([context, layers.Dense(EMBEDDING)(hidden)]))
        effects = _stepwise(_silent(len(levels)), each_step)
        parts = [part + effects[:, :, place] for place, part in enumerate(parts)]

    forecast = ops.stack(_uncrossed([ops.cast(part, "float32") for part in parts], middle), axis=1)
    forecast = ops.reshape(forecast, (-1, len(targets), len(levels), horizon))
    outputs = {name: layers.Identity(dtype="float32")(undo[at](forecast[:, at])) for at, name in enumerate(targets)}
    with warnings.catch_warnings(action="ignore"):  # Keras wants inputs named by their keys, which may hold a slash.
        model = keras.Model(inputs, packed(outputs))
    # Overlapping windows are soon learnt by heart. More data makes a longer run, and needs less restraint.
    decay = min(1, 5000 / steps) if weight_decay is None else weight_decay
    # The best weights may come early, while the rate is high. Their average has less of its noise.
    average = {"use_ema": True, "ema_momentum": 1 - 1 / min(1 + steps / 20, AVERAGED_STEPS)}
    optimizer = keras.optimizers.AdamW(warm_cosine(learning_rate, steps), weight_decay=decay, **average)
    model.compile(optimizer, packed({name: Pinball(levels) for name in targets}))
    return model


def _logarithmic(inputs: dict[str, Any], name: str) -> tuple[Any, Callable[[Any], Any]]:
    """A target's window, and the way back. A season multiplies what is never negative, and adds to its logarithm."""
    if name + VARIATION not in inputs:
        return inputs[name], lambda forecast: forecast
    rate = ops.maximum(inputs[name + VARIATION], LEAST_VARIATION)[:, None] / (1 + OFFSET)
    logs, observed = ops.log1p(ops.maximum(rate * inputs[name], -1 / (1 + OFFSET))) / rate, inputs[name + OBSERVED]
    shares = observed / ops.maximum(ops.sum(observed, axis=1, keepdims=True), 1)
    mean = ops.sum(shares * logs, axis=1, keepdims=True)
    spread = ops.sqrt(ops.sum(shares * ops.square(logs - mean), axis=1, keepdims=True))
    spread = ops.where(spread > LEAST_VARIATION, spread, 1.0)

    def undo(forecast: Any) -> Any:
        exponent = (forecast * spread[:, None] + mean[:, None]) * rate[:, None]
        return ops.expm1(ops.minimum(exponent, LARGEST_EXPONENT)) / rate[:, None]

    return observed * (logs - mean) / spread, undo


def _identity(inputs: dict[str, Any], name: str, targets: list[str]) -> Any:
    """Which target a row is, and how much it varies."""
    ones = ops.ones_like(inputs[name][:, :1])
    variation = ops.tanh(inputs[name + VARIATION])[:, None] if name + VARIATION in inputs else 0 * ones
    return _joined([variation, ones * np.eye(len(targets), dtype="float32")[targets.index(name)]])


def _rows(by_target: Sequence[Any]) -> Any:
    rows = ops.reshape(ops.stack(list(by_target), axis=1), (-1, *by_target[0].shape[1:]))
    return ops.cast(rows, keras.config.dtype_policy().compute_dtype)


def _channels(values: Any, counts: Sequence[int], added: int) -> Any:
    """With a last axis: a number's is 1 long, and a category's holds its embedding."""
    if values.dtype == "int32":
        return CategoryEmbedding([counts], min(1 + len(counts) - added, EMBEDDING), shrinkage=0)(values)
    return ops.expand_dims(values, -1)


def _by_step(features: list[Any], target: Any, context: Any) -> Any:
    """A hidden layer for each step, of its features, the target there, and what is known of the whole window."""
    own = _stepwise(layers.Dense(STEP_UNITS), _joined([*features, ops.expand_dims(target, -1)]))
    return ops.relu(own + layers.Dense(STEP_UNITS, use_bias=False)(context)[:, None])


def _stepwise(layer: layers.Dense, steps: Any) -> Any:
    """As one product of matrices. TensorFlow would take a gradient for each window, and then add them up."""
    return ops.reshape(layer(ops.reshape(steps, (-1, steps.shape[2]))), (-1, steps.shape[1], layer.units))


def _relu_unfused(x: Any) -> Any:
    """After a dense layer and a sum, TensorFlow's CPU optimiser fails to fuse `ops.relu`, and prints an error."""
    return ops.where(x <= 0, ops.zeros_like(x), x)


def _uncrossed(rows: list[Any], middle: int) -> list[Any]:
    """The median's row, and from it outward a step that is never negative to each further quantile."""
    quantiles = {middle: rows[middle]}
    for place in range(middle + 1, len(rows)):
        quantiles[place] = quantiles[place - 1] + ops.softplus(rows[place])
    for place in reversed(range(middle)):
        quantiles[place] = quantiles[place + 1] - ops.softplus(rows[place])
    return [quantiles[place] for place in range(len(rows))]


def _silent(units: int) -> layers.Dense:
    """It starts at zero, so it adds only what it has learned."""
    return layers.Dense(units, kernel_initializer="zeros")


def _joined(parts: list[Any]) -> Any:
    return ops.concatenate(parts, axis=-1)
