"""A small decoder that predicts a text's next character."""

import keras
from keras import ops
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from tpuline.job.errors import BadInput
from tpuline.models.recipes.parts import Share, warm_cosine
from tpuline.models.spec import Spec


def build(
    spec: Spec,
    steps: int,
    units: PositiveInt = 128,
    layers: PositiveInt = 4,
    heads: PositiveInt = 4,
    dropout: Share = 0,
    weight_decay: NonNegativeFloat = 0.1,
    learning_rate: PositiveFloat | None = None,
) -> keras.Model:
    if units % heads:
        raise BadInput(
            f"model.options: {heads} heads cannot share {units} units evenly. Make units a multiple of heads."
        )
    tokens = keras.Input(spec.input_shape, dtype=spec.input_dtype)
    x = _embedded(tokens, spec.outputs, units)
    for number in range(layers):
        x = _block(x, heads, dropout, f"block_{number}")(x)
    logits = keras.layers.Dense(spec.outputs, dtype="float32")(keras.layers.LayerNormalization(epsilon=1e-5)(x))
    model = keras.Model(tokens, logits)
    # A wider model needs a lower rate.
    rate = warm_cosine(learning_rate or 0.4 / max(units, 128), steps)
    optimizer = keras.optimizers.AdamW(rate, weight_decay, beta_2=0.99, global_clipnorm=1)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.compile(optimizer, **spec.objective())
    return model


def _embedded(tokens: keras.KerasTensor, vocabulary: int, units: int) -> keras.KerasTensor:
    places = ops.cumsum(ops.ones_like(tokens), axis=1) - 1
    tables = (
        keras.layers.Embedding(size, units, keras.initializers.RandomNormal(stddev=1.0))
        for size in (vocabulary, tokens.shape[1])
    )
    return keras.layers.add([table(indices) for table, indices in zip(tables, (tokens, places), strict=True)])


def _block(like: keras.KerasTensor, heads: int, dropout: float, name: str) -> keras.Model:
    """A model of its own, so that `train.remat` keeps only what goes into it."""
    x = first = keras.Input(like.shape[1:], dtype=like.dtype)
    units, seen = like.shape[-1], keras.layers.LayerNormalization(epsilon=1e-5)(x)
    attended = keras.layers.MultiHeadAttention(heads, units // heads, use_bias=False)(seen, seen, use_causal_mask=True)
    x = keras.layers.add([x, keras.layers.Dropout(dropout)(attended)])
    hidden = keras.layers.Dense(4 * units, "relu")(keras.layers.LayerNormalization(epsilon=1e-5)(x))
    return keras.Model(
        first, keras.layers.add([x, keras.layers.Dropout(dropout)(keras.layers.Dense(units)(hidden))]), name=name
    )
