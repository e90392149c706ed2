"""The inner loop: many steps in one call, with fixed shapes and a trip count chosen at run time."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tpuline.trainer.spec import Spec
from tpuline.trainer.step import Logs, can_validate, clip_after_summing, test_step, train_step
from tpuline.trainer.strategy import device_kind

STATIC_SHAPES = tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)


class Loop:
    """Runs a model over blocks: arrays that stack `capacity` batches."""

    def __init__(
        self,
        model: keras.Model,
        strategy: tf.distribute.Strategy,
        spec: Spec,
        batch_size: int,
        seed: int = 0,
        capacity: int = 1,
        test_capacity: int = 1,
    ) -> None:
        clip_after_summing(model)
        self.model = model
        self.strategy = strategy
        self.capacity = capacity
        self.test_capacity = test_capacity
        self.names: list[str] = []
        """The figures that a training step returns, once it is traced."""
        self._traces: dict[Any, Any] = {}

        def train(x: tf.Tensor, y: tf.Tensor, step: tf.Tensor) -> Logs:
            logs = train_step(model, x, y, step, seed)
            self.names = list(logs)
            return logs

        batch = [
            tf.TensorSpec((batch_size, *spec.input_shape), spec.input_dtype),
            tf.TensorSpec((batch_size, *spec.target_shape), spec.target_dtype),
        ]
        self.train_function = self._repeated(train, batch, capacity)
        self.test_function = None
        if can_validate(model):
            weighted = [*batch, tf.TensorSpec([batch_size])]
            self.test_function = self._repeated(lambda *data: test_step(model, *data), weighted, test_capacity)

    def train(self, block: Sequence[tf.Tensor], begin: int, count: int, step: int) -> np.ndarray:
        """Train on `count` batches of a block, the first as step number `step`. A row of figures for each."""
        return self._call(self.train_function, block, begin, count, step)

    def test(self, block: Sequence[tf.Tensor], count: int) -> np.ndarray:
        """The summed loss and the examples of a block's first batches, both divided by the replicas."""
        return self._call(self.test_function, block, 0, count, 0).sum(axis=0, dtype=np.float64)

    def _call(self, function: Any, block: Sequence[tf.Tensor], begin: int, count: int, step: int) -> np.ndarray:
        # Looking up the trace at each call would cost as much as ten steps of a small model.
        if function not in self._traces:
            self._traces[function] = function.get_concrete_function()
        return self._traces[function](tf.constant(np.array([begin, count, step], np.int32)), *block).numpy()[:count]

    def _repeated(self, replica_step: Callable[..., Logs], batch: list[tf.TensorSpec], capacity: int) -> Any:
        strategy = self.strategy

        def figures(data: list[tf.Tensor], step: tf.Tensor) -> tf.Tensor:
            return tf.stack(list(replica_step(*data, step).values()))

        def share(tensor: tf.Tensor) -> Any:
            parts = tf.split(tensor, strategy.num_replicas_in_sync)
            return strategy.experimental_distribute_values_from_function(lambda at: parts[at.replica_id_in_sync_group])

        def repeat(span: tf.Tensor, *block: tf.Tensor) -> tf.Tensor:
            begin, count, step = tf.unstack(span)

            def body(index: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
                data = [share(tf.gather(array, begin + index)) for array in block]
                shares = strategy.run(figures, args=(data, step + index), options=STATIC_SHAPES)
                return index + 1, rows.write(index, strategy.reduce("MEAN", shares, axis=None))

            start = (0, tf.TensorArray(tf.float32, capacity))
            return tf.while_loop(lambda index, _: index < count, body, start)[1].stack()

        signature = [tf.TensorSpec([3], tf.int32), *(tf.TensorSpec((capacity, *s.shape), s.dtype) for s in batch)]
        return tf.function(repeat, signature, autograph=False, jit_compile=self._compiles_whole())

    def _compiles_whole(self) -> bool:
        """A TPU compiles each step itself, and XLA cannot span several GPUs or virtual devices."""
        device, layers = device_kind(self.strategy), self.model._flatten_layers()
        if self.strategy.num_replicas_in_sync > 1 or device == "TPU" or not all(layer.supports_jit for layer in layers):
            return False
        # On a CPU, XLA's convolutions are some ten times slower than TensorFlow's own.
        return device != "CPU" or not any("Conv" in type(layer).__name__ for layer in layers)
