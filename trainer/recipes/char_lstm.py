"""Stacked LSTMs that predict a text's next character."""

import keras

from tpuline.trainer.layers.rnn import HoistedLSTM
from tpuline.trainer.recipes.parts import finish, warm_cosine
from tpuline.trainer.spec import Spec


def build(
    spec: Spec,
    steps: int,
    units: int = 256,
    layers: int = 2,
    embedding: int = 64,
    dropout: float = 0,
    learning_rate: float = 6e-3,
) -> keras.Model:
    # Keras's small default embedding leaves the first LSTM with next to no signal.
    stack = [keras.layers.Embedding(spec.outputs, embedding, keras.initializers.RandomNormal(stddev=1.0))]
    for _ in range(layers):
        stack += [HoistedLSTM(units, return_sequences=True), keras.layers.Dropout(dropout)]
    return finish(spec, stack, keras.optimizers.Adam(warm_cosine(learning_rate, steps), beta_2=0.99, global_clipnorm=1))
