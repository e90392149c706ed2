"""Dense layers, for a table's classes or numbers."""

from collections.abc import Sequence

import keras

from tpuline.trainer.recipes.parts import finish, warm_cosine
from tpuline.trainer.spec import Spec


def build(
    spec: Spec, steps: int, units: int | Sequence[int] = (64, 64), dropout: float = 0.1, learning_rate: float = 3e-3
) -> keras.Model:
    layers = [keras.layers.Flatten()]
    for width in [units] * 2 if isinstance(units, int) else units:
        layers += [keras.layers.Dense(width, activation="relu"), keras.layers.Dropout(dropout)]
    return finish(spec, layers, keras.optimizers.Adam(warm_cosine(learning_rate, steps)))
