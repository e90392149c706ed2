"""A small recurrent network that forecasts a series' next value."""

import keras
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from tpuline.models.layers.rnn import HoistedSimpleRNN
from tpuline.models.recipes.parts import Share, finish, warm_cosine
from tpuline.models.spec import Spec


def build(
    spec: Spec,
    steps: int,
    units: PositiveInt = 32,
    dense: PositiveInt = 16,
    dropout: Share = 0,
    weight_decay: NonNegativeFloat | None = None,
    learning_rate: PositiveFloat = 1e-3,
) -> keras.Model:
    layers = [
        HoistedSimpleRNN(units, activation="relu"),
        keras.layers.Dropout(dropout),
        keras.layers.Dense(dense, activation="relu"),
    ]
    # A few years of days are soon learnt by heart. More data makes a longer run, and needs less restraint.
    decay = min(1.5, 6000 / steps) if weight_decay is None else weight_decay
    return finish(spec, layers, keras.optimizers.RMSprop(warm_cosine(learning_rate, steps), weight_decay=decay))
