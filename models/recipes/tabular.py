"""An embedding for each of a table's columns, then dense layers, and the products of each two categories."""

import math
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
    inputs, columns = keras.Input(spec.input_shape), [*spec.joined.values()]
    owners = np.arange(len(columns)).repeat([math.prod(field.shape) for field in columns])
    kinds = np.array([*map(_kind, columns)])
    parts = []
    for kind in np.unique(kinds):
        x = ops.take(inputs, np.flatnonzero(kinds[owners] == kind).astype(np.int32), axis=1)
        fields = [columns[place] for place in np.flatnonzero(kinds == kind)]
        if kind == "category":
            parts += _categories(x, fields, embedding, shrinkage)
        else:
            parts.append(_numbers(x, fields) if kind == "number" else x)
    x = first = layers.Concatenate()(parts)
    for width in [units] * 2 if isinstance(units, int) else units:
        x = layers.Dropout(dropout)(layers.Dense(width, activation="relu")(x))
    model = keras.Model(inputs, answers(spec, layers.Concatenate()([first, x])))
    # More data makes a longer run, and needs less restraint.
    decay = min(1.0, 2000 / steps) if weight_decay is None else weight_decay
    # The best weights often come early, at a high rate. Their moving average has less of its noise.
    # A warm start's is longer, since the first weights that it holds are good already.
    momentum = 1 - 1 / np.clip(steps / (6 if spec.parent else 30), 1, 1000).item()
    optimizer = keras.optimizers.AdamW(
        warm_cosine(learning_rate, steps), weight_decay=decay, use_ema=True, ema_momentum=momentum
    )
    optimizer.exclude_from_weight_decay(var_names=["embeddings", "bias"])
    model.compile(optimizer, **objective)
    return model


def _kind(field: Field) -> str:
    return "category" if field.dtype == "int32" else "number" if field.knots and field.shape == (1,) else "other"


def _categories(x: keras.KerasTensor, fields: list[Field], width: int, shrinkage: float) -> list[keras.KerasTensor]:
    """Their vectors and, of several, the products. A column with several values has their mean."""
    table = CategoryEmbedding([field.counts for field in fields], width, shrinkage)
    lengths = [math.prod(field.shape) for field in fields]
    vectors = table(ops.cast(x, "int32") + (table.starts + 1).repeat(lengths))
    if max(lengths) > 1:
        shares = (np.eye(len(fields)) / lengths).repeat(lengths, axis=1).astype(np.float32)
        vectors = ops.einsum("bvw,cv->bcw", vectors, shares)
    return [layers.Flatten()(vectors), *([_products(vectors)] if len(fields) > 1 else [])]


def _products(vectors: keras.KerasTensor) -> keras.KerasTensor:
    """Summed over all pairs, in linear time, as in a factorisation machine. Dense layers learn products badly."""
    return (ops.square(ops.sum(vectors, axis=1)) - ops.sum(ops.square(vectors), axis=1)) / 2


def _numbers(x: keras.KerasTensor, fields: list[Field]) -> keras.KerasTensor:
    """Each number's own small layer. It begins as a straight line, and bends at the knots where the data asks."""
    x = ops.expand_dims(x, -1)

    def layer(**options: object) -> keras.Layer:
        return layers.EinsumDense("bck,ckw->bcw", (len(fields), NUMBER_WIDTH), **options)

    line = layer(kernel_initializer=keras.initializers.RandomNormal(stddev=0.5), bias_axes="cw")(ops.clip(x, -FAR, FAR))
    bends = layer(kernel_initializer="zeros")(_among_knots(x, [np.array(field.knots, np.float32) for field in fields]))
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
