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
    """For indices whose values occur `counts` times in training, after index 0, which stands for the unknown.

    In training a value is sometimes hidden as unknown, and a rare one more often, so that index 0 learns what a new
    value is like. And each vector pays `shrinkage` times its squared length once an epoch, however often it occurs:
    a prior, which many rows outweigh and few do not. The validation loss holds neither.
    """

    def __init__(self, counts: Sequence[int], width: int, shrinkage: float, **options: Any) -> None:
        super().__init__(1 + len(counts), width, keras.initializers.RandomNormal(stddev=0.02), **options)
        self.rarity, self.shrinkage = np.pad(1 / np.maximum(counts, 1), (1, 0)).astype(np.float32), shrinkage
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, indices: Any, training: bool = False) -> Any:
        if not training:
            return super().call(indices)
        rarity = ops.take(self.rarity, indices)
        hidden = keras.random.uniform(ops.shape(indices), seed=self.seed_generator) < LEAST_HIDDEN + rarity / 4
        vectors = super().call(ops.where(hidden, 0, indices))
        lengths = ops.sum(ops.square(ops.cast(vectors, "float32")), axis=-1)
        self.add_loss(self.shrinkage * ops.mean(ops.where(hidden, 0.0, rarity * lengths)))
        return vectors
