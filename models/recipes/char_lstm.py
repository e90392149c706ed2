"""Stacked LSTMs that predict a text's next character."""

import keras
from pydantic import PositiveFloat, PositiveInt

from tpuline.models.layers.rnn import HoistedLSTM
from tpuline.models.recipes.parts import Share, finish, warm_cosine
from tpuline.models.spec import Spec


def build(
    spec: Spec,
    steps: int,
    units: PositiveInt = 256,
    layers: PositiveInt = 2,
    embedding: PositiveInt = 64,
    dropout: Share = 0,
    learning_rate: PositiveFloat = 6e-3,
) -> keras.Model:
    # Keras's small default embedding leaves the first LSTM with next to no signal.
    stack = [keras.layers.Embedding(spec.outputs, embedding, keras.initializers.RandomNormal(stddev=1.0))]
    for _ in range(layers):
        stack += [HoistedLSTM(units, return_sequences=True), keras.layers.Dropout(dropout)]
    return finish(spec, stack, keras.optimizers.Adam(warm_cosine(learning_rate, steps), beta_2=0.99, global_clipnorm=1))
