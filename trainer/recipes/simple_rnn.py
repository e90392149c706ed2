"""A small recurrent network that forecasts a series' next value."""

import keras

from tpuline.trainer.layers.rnn import HoistedSimpleRNN
from tpuline.trainer.recipes.parts import finish
from tpuline.trainer.spec import Spec


def build(spec: Spec, units: int = 32, dense: int = 16, dropout: float = 0, learning_rate: float = 1e-3) -> keras.Model:
    layers = [
        HoistedSimpleRNN(units, activation="relu"),
        keras.layers.Dropout(dropout),
        keras.layers.Dense(dense, activation="relu"),
    ]
    return finish(spec, layers, keras.optimizers.RMSprop(learning_rate))
