"""Any compiled Keras model will do. This one has a layer of its own and a schedule for its rate."""

import keras


@keras.saving.register_keras_serializable("own_model")
class Residual(keras.Layer):
    def __init__(self, dropout=0.2, **kwargs):
        super().__init__(**kwargs)
        self.norm = keras.layers.LayerNormalization()
        self.dropout = keras.layers.Dropout(dropout)

    def build(self, shape):
        self.dense = keras.layers.Dense(shape[-1], activation="gelu")
        self.norm.build(shape)
        self.dense.build(shape)

    def call(self, x, training=False):
        return x + self.dropout(self.dense(self.norm(x)), training=training)


def build(spec, steps, width=128, blocks=2, learning_rate=3e-3):
    """`spec` describes the data, and `steps` is the run's length. The rest come from model.options."""
    inputs = keras.Input(spec.input_shape)
    x = keras.layers.Dense(width, activation="gelu")(keras.layers.Flatten()(inputs))
    for _ in range(blocks):
        x = Residual()(x)
    model = keras.Model(inputs, keras.layers.Dense(spec.outputs, dtype="float32")(x))
    model.compile(
        optimizer=keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(learning_rate, steps)),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model
