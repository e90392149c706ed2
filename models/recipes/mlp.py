"""Dense layers, for a table's classes or numbers."""

from collections.abc import Sequence

import keras
from pydantic import PositiveFloat, PositiveInt

from tpuline.models.recipes.parts import Share, finish, warm_cosine
from tpuline.models.spec import Spec


def build(
    spec: Spec,
    steps: int,
    units: PositiveInt | Sequence[PositiveInt] = (64, 64),
    dropout: Share = 0.1,
    learning_rate: PositiveFloat = 3e-3,
) -> keras.Model:
    layers = [keras.layers.Flatten()]
    for width in [units] * 2 if isinstance(units, int) else units:
        layers += [keras.layers.Dense(width, activation="relu"), keras.layers.Dropout(dropout)]
    return finish(spec, layers, keras.optimizers.Adam(warm_cosine(learning_rate, steps)))
