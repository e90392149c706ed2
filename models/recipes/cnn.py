"""A convolutional network for small images."""

import keras
from pydantic import PositiveFloat, PositiveInt

from tpuline.job.errors import BadInput
from tpuline.models.recipes.parts import Share, finish, warm_cosine
from tpuline.models.spec import Spec

LAST_SIDE = 7


def build(
    spec: Spec,
    steps: int,
    filters: PositiveInt = 32,
    dense: PositiveInt = 128,
    dropout: Share = 0.3,
    learning_rate: PositiveFloat = 3e-3,
) -> keras.Model:
    if len(spec.input_shape) != 3:
        raise BadInput("The recipe cnn takes images, and these records hold none. Use the recipe mlp.")
    layers: list[keras.Layer] = []
    side, width = max(spec.input_shape[:2]), filters
    while not layers or side > LAST_SIDE:
        layers += [keras.layers.Conv2D(width, 3, padding="same"), keras.layers.MaxPooling2D(padding="same")]
        layers.append(keras.layers.ReLU())
        side, width = -(-side // 2), min(2 * width, 8 * filters)
    layers += [
        keras.layers.Flatten(),
        keras.layers.Dropout(dropout),
        keras.layers.Dense(dense, activation="relu"),
        keras.layers.Dropout(dropout),
    ]
    return finish(spec, layers, keras.optimizers.Adam(warm_cosine(learning_rate, steps)))
