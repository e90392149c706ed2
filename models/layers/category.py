"""An embedding that does not learn rare values by heart."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tpuline.models.layers.saving import saved_as_keras_layer

LEAST_HIDDEN = 0.01
"""The share of rows in which even the commonest value is hidden."""


@saved_as_keras_layer
class CategoryEmbedding(keras.layers.Embedding):
    """One table for some columns, each with a row for the unknown and then rows for values that occur `counts` times.

    In training a value is sometimes hidden as unknown, and a rare one more often, so that this row learns what a new
    value is like. And each vector pays `shrinkage` times its squared length once an epoch, however often it occurs:
    a prior, which many rows outweigh and few do not. The validation loss holds neither.
    """

    def __init__(self, counts: Sequence[Sequence[int]], width: int, shrinkage: float, **options: Any) -> None:
        sizes = [1 + len(each) for each in counts]
        super().__init__(sum(sizes), width, keras.initializers.RandomNormal(stddev=0.02), **options)
        self.starts, self.shrinkage = np.cumsum([0, *sizes[:-1]], dtype=np.int32), shrinkage
        self.unknown = self.starts.repeat(sizes)
        self.rarity = np.concatenate([np.pad(1 / np.maximum(each, 1), (1, 0)) for each in counts], dtype=np.float32)
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, indices: Any, training: bool = False) -> Any:
        if not training:
            return super().call(indices)
        rarity = ops.take(self.rarity, indices)
        hidden = keras.random.uniform(ops.shape(indices), seed=self.seed_generator) < LEAST_HIDDEN + rarity / 4
        vectors = super().call(ops.where(hidden, ops.take(self.unknown, indices), indices))
        lengths = ops.sum(ops.square(ops.cast(vectors, "float32")), axis=-1)
        self.add_loss(self.shrinkage * ops.sum(ops.mean(ops.where(hidden, 0.0, rarity * lengths), axis=0)))
        return vectors
