"""Keras under a distribution strategy: many steps in one call, with fixed shapes and any trip count."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.ops import gradient_registry

from tpuline.cloud.log import log
from tpuline.job.schema import Job
from tpuline.models.build import build_model, moving_averages, optimizers, state_of
from tpuline.models.spec import Spec
from tpuline.models.task_loss import task_loss_for
from tpuline.models.weights import assign, by_path, read_arrays, write_arrays
from tpuline.trainer.batches import test_batch, train_batch
from tpuline.trainer.checkpoints import ARRAYS, BEST
from tpuline.trainer.engine import Block, Devices, Share, Sizes, Weights
from tpuline.trainer.step import Logs, can_validate
from tpuline.trainer.tensorflow.step import adapt, replicas_hidden, test_step, train_step
from tpuline.trainer.tensorflow.strategy import device_kind, open_strategy

STATIC_SHAPES = tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)


def open_engine(job: Job, devices: Devices) -> "TensorFlowEngine":
    return TensorFlowEngine(open_strategy(job.rented.type, devices))


class TensorFlowEngine:
    """One process drives every replica, those of a slice's other hosts too."""

    share = Share()

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy, self.device, self.replicas = strategy, device_kind(strategy), strategy.num_replicas_in_sync
        self.figures: list[str] = []
        self._known_gradients = set(gradient_registry.list())

    def build(self, job: Job, spec: Spec, code: Path | None, sizes: Sizes) -> None:
        tf.config.experimental.enable_tensor_float_32_execution(job.train.precision != "highest")
        with self.strategy.scope():
            self.model = model = build_model(job, spec, code, sizes.steps)
        adapt(model)
        self._may_do_without_xla = bool(job.machine)
        self.validates = can_validate(model)

        def train(batch: Sequence[Any], step: tf.Tensor) -> Logs:
            logs = train_step(model, job.train, batch, step)
            self.figures = list(logs)
            return logs

        def test(batch: Sequence[Any], step: tf.Tensor) -> Logs:
            return test_step(model, batch, step, task_loss_for(job, model, spec))

        rows = sizes.batch // self.replicas
        batch = train_batch(spec, job.train, tf.TensorSpec, sizes.train_block, rows)
        # Tracing builds the optimizers that only a custom train_step knows how to use.
        self.train_function = self._repeated(train, batch, sizes.train_block)
        if self.validates:
            batch = test_batch(spec, job.train, tf.TensorSpec, sizes.test_block, rows)
            self.test_function = self._repeated(test, batch, sizes.test_block)
        self._weights, self._state, self._averages = by_path(model.weights), state_of(model), moving_averages(model)

    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        assign(self._weights, arrays)

    def rewind(self, weights: Weights, step: int) -> None:
        self.assign(weights.items())
        for weight, average in self._averages:
            average.assign(weight.numpy())
        for optimizer in optimizers(self.model):
            optimizer.iterations.assign(step)

    def place(self, arrays: Sequence[Any]) -> Block:
        """Each replica's share goes by itself, since a message to another host holds at most 2 GiB."""
        shares = zip(*(np.split(array, self.replicas, axis=1) for array in keras.tree.flatten(arrays)), strict=True)
        block: list[tf.Tensor] = []
        for device, share in zip(self.strategy.extended.worker_devices, shares, strict=True):
            with tf.device(device):
                block += map(tf.identity, share)
        return block

    def train(self, block: Block, begin: int, count: int, step: int) -> np.ndarray:
        return _call(self.train_function, block, begin, count, step)

    def test(self, block: Block, count: int) -> np.ndarray:
        return _call(self.test_function, block, 0, count, 0).sum(axis=0, dtype=np.float64)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        if self.replicas > 1:
            # Each replica has batch statistics of its own. Score the first's, which are the ones that are saved.
            for weight in self.model.non_trainable_weights:
                weight.assign(weight.numpy())
        trained = [weight.numpy() for weight, _ in self._averages]
        for weight, average in self._averages:
            weight.assign(average.numpy())
        yield
        for (weight, _), value in zip(self._averages, trained, strict=True):
            weight.assign(value)

    def weights(self) -> Weights:
        return {path: weight.numpy() for path, weight in self._weights.items()}

    def gathered(self, weights: Weights) -> Iterator[tuple[str, np.ndarray]]:
        return iter(weights.items())

    def save(self, best: Weights) -> Callable[[Path], None]:
        arrays = [(path, variable.numpy()) for path, variable in self._state.items()]
        arrays += [(BEST + path, array) for path, array in best.items()]
        return lambda folder: write_arrays(folder / ARRAYS, arrays)

    def restore(self, files: Sequence[str], fetch: Callable[[str], Path]) -> Callable[[], Weights]:
        file = fetch(ARRAYS)

        def take() -> Weights:
            saved = dict(read_arrays(file, self._state | {BEST + path: each for path, each in self._weights.items()}))
            best = {path: saved.pop(BEST + path) for path in self._weights if BEST + path in saved}
            assign(self._state, saved.items())
            return best

        return take

    def agree(self, *values: int) -> list[int]:
        return list(values)

    def peak_bytes(self) -> int:
        try:
            return tf.config.experimental.get_memory_info(self.strategy.extended.worker_devices[0])["peak"]
        except (ValueError, tf.errors.OpError):  # As for a device that a slice's worker process holds.
            return 0

    def another(self) -> "TensorFlowEngine":
        # Each trace of a tf.custom_gradient is registered for good, and would keep its whole graph.
        for name in set(gradient_registry.list()) - self._known_gradients:
            if name.startswith("CustomGradient"):
                del gradient_registry._registry[name]
        context.context().clear_kernel_cache()
        gc.collect()
        return TensorFlowEngine(self.strategy)

    def close(self) -> None:
        """No other host runs a program."""

    def _repeated(self, replica_step: Callable[..., Logs], batch: Sequence[Any], capacity: int) -> Any:
        strategy, share = self.strategy, keras.tree.flatten(batch)

        def figures(block: list[tf.Tensor], index: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
            data = keras.tree.pack_sequence_as(batch, [tf.gather(array, index) for array in block])
            return tf.stack(list(replica_step(data, step).values()))

        def repeat(span: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
            begin, count, step = tf.unstack(span)
            block = strategy.experimental_distribute_values_from_function(
                lambda at: list(tensors[at.replica_id_in_sync_group * len(share) :][: len(share)])
            )

            def body(index: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
                shares = strategy.run(figures, args=(block, begin + index, step + index), options=STATIC_SHAPES)
                return index + 1, rows.write(index, strategy.reduce("MEAN", shares, axis=None))

            start = (0, tf.TensorArray(tf.float32, capacity))
            return tf.while_loop(lambda index, _: index < count, body, start)[1].stack()

        signature = [tf.TensorSpec([3], tf.int32), *share * self.replicas]

        def traced(xla: bool) -> Any:
            # Looking up the trace at each call would cost as much as ten steps of a small model.
            with replicas_hidden(self.model):
                return tf.function(repeat, signature, autograph=False, jit_compile=xla).get_concrete_function()

        xla = self._compiles_whole()
        return _with_xla_if_possible(traced) if xla and self._may_do_without_xla else traced(xla)

    def _compiles_whole(self) -> bool:
        """A TPU compiles each step itself, and XLA cannot span several GPUs or virtual devices."""
        layers = self.model._flatten_layers()
        if self.replicas > 1 or self.device == "TPU" or not all(layer.supports_jit for layer in layers):
            return False
        # On a CPU, XLA's convolutions are some ten times slower than TensorFlow's own.
        return self.device != "CPU" or not any("Conv" in type(layer).__name__ for layer in layers)


def _with_xla_if_possible(traced: Callable[[bool], Any]) -> Callable[..., tf.Tensor]:
    """XLA refuses much that a CPU or a GPU can run op by op. It does so before it changes any weight."""
    function, tried = traced(True), False

    def call(*tensors: tf.Tensor) -> tf.Tensor:
        nonlocal function, tried
        if not tried:
            tried = True
            try:
                return function(*tensors)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                log.info("The step runs op by op, since XLA refuses it: %.300s", error.message)
                function = traced(False)
        return function(*tensors)

    return call


def _call(function: Any, block: Block, begin: int, count: int, step: int) -> np.ndarray:
    return function(tf.constant(np.array([begin, count, step], np.int32)), *block).numpy()[:count]
