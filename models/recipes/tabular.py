"""An embedding for each of a table's columns, then dense layers, and the products of each two categories."""

import warnings
from collections.abc import Iterable, Sequence

import keras
import numpy as np
from keras import layers, ops
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from tpuline.models.layers.category import CategoryEmbedding
from tpuline.models.recipes.parts import Share, answers, warm_cosine
from tpuline.models.spec import Field, Spec

NUMBER_WIDTH = 8
TREND, NEARNESS = 0.3, 2.0
"""Under Adam, an input's scale is how fast its weights count. A number is in many spans at once, and near two knots."""
FAR = 5
"""Past so many standard deviations, only a number's rank counts."""


def build(
    spec: Spec,
    steps: int,
    units: PositiveInt | Sequence[PositiveInt] = (128, 128),
    embedding: PositiveInt = 16,
    dropout: Share = 0.2,
    shrinkage: NonNegativeFloat = 20,
    weight_decay: NonNegativeFloat | None = None,
    learning_rate: PositiveFloat = 5e-3,
) -> keras.Model:
    objective = spec.objective()
    inputs = {name: keras.Input(field.shape, dtype=field.dtype) for name, field in spec.inputs.items()}
    columns = [(inputs[name], field) for name, field in spec.inputs.items()]
    categories = [_category(x, field, embedding, shrinkage) for x, field in columns if field.dtype == "int32"]
    numbers = [(x, field) for x, field in columns if field.knots and field.shape == (1,)]
    others = [x for x, field in columns if field.dtype != "int32" and not (field.knots and field.shape == (1,))]
    products = [_products(categories)] if len(categories) > 1 else []
    x = first = layers.Concatenate()([*categories, *products, *([_numbers(numbers)] if numbers else []), *others])
    for width in [units] * 2 if isinstance(units, int) else units:
        x = layers.Dropout(dropout)(layers.Dense(width, activation="relu")(x))
    # Keras would have each Input named after its key, and not every column's name can be a layer's.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = keras.Model(inputs, answers(spec, layers.Concatenate()([first, x])))
    # More data makes a longer run, and needs less restraint.
    decay = min(1.0, 2000 / steps) if weight_decay is None else weight_decay
    # The best weights often come early, at a high rate. Their moving average has less of its noise.
    momentum = 1 - 1 / np.clip(steps / 30, 1, 1000).item()
    optimizer = keras.optimizers.AdamW(
        warm_cosine(learning_rate, steps), weight_decay=decay, use_ema=True, ema_momentum=momentum
    )
    optimizer.exclude_from_weight_decay(var_names=["embeddings", "bias"])
    model.compile(optimizer, **objective)
    return model


def _category(x: keras.KerasTensor, field: Field, width: int, shrinkage: float) -> keras.KerasTensor:
    vectors = CategoryEmbedding(field.counts, width, shrinkage)(x)
    return ops.mean(vectors, axis=1) if field.shape else vectors


def _products(vectors: list[keras.KerasTensor]) -> keras.KerasTensor:
    """Summed over all pairs, in linear time, as in a factorisation machine. Dense layers learn products badly."""
    stacked = ops.stack(vectors, axis=1)
    return (ops.square(ops.sum(stacked, axis=1)) - ops.sum(ops.square(stacked), axis=1)) / 2


def _numbers(columns: list[tuple[keras.KerasTensor, Field]]) -> keras.KerasTensor:
    """Each number's own small layer. It begins as a straight line, and bends at the knots where the data asks."""
    x = ops.expand_dims(ops.concatenate([x for x, _ in columns], axis=1), -1)

    def layer(**options: object) -> keras.Layer:
        return layers.EinsumDense("bck,ckw->bcw", (len(columns), NUMBER_WIDTH), **options)

    line = layer(kernel_initializer=keras.initializers.RandomNormal(stddev=0.5), bias_axes="cw")(ops.clip(x, -FAR, FAR))
    bends = layer(kernel_initializer="zeros")(
        _among_knots(x, [np.array(field.knots, np.float32) for _, field in columns])
    )
    return layers.Flatten()(ops.relu(line + bends))


def _among_knots(x: keras.KerasTensor, knots: list[np.ndarray]) -> keras.KerasTensor:
    """How far each number has come through each span, how near it is to each knot, and whether it is missing.

    The first learn trends, which neighbours share, and the second what sets one value apart.
    """
    spans = max(2, *map(len, knots)) - 1

    def padded(rows: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([np.pad(row, (0, spans - len(row))) for row in rows])

    starts, slopes = padded(own[:-1] for own in knots), padded(1 / np.maximum(np.diff(own), 1e-30) for own in knots)
    through = ops.clip((x - starts) * slopes, 0, 1)
    near = ops.concatenate([ops.ones_like(x), through], axis=-1) - ops.concatenate(
        [through, ops.zeros_like(x)], axis=-1
    )
    trends = through - np.clip(-starts * slopes, 0, 1)
    return ops.concatenate([TREND * trends, NEARNESS * near, ops.cast(ops.equal(x, 0), "float32")], axis=-1)
