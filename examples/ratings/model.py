"""Two towers, whose product is the rating. It needs `inputs: named`, which gives it each column's indices."""

import keras
from keras import layers


def build(spec, steps, width=8, learning_rate=5e-3):
    inputs = {name: keras.Input(one.shape, dtype=one.dtype, name=name) for name, one in spec.inputs.items()}

    def tower(*names):
        vectors = [layers.Embedding(spec.inputs[name].size, width)(inputs[name]) for name in names]
        return layers.Dense(width)(layers.Concatenate()(vectors))

    model = keras.Model(inputs, layers.Dot(axes=1)([tower("user_id"), tower("film_id", "genre")]))
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(learning_rate, steps)), "mse")
    return model
