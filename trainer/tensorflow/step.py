"""One replica's step: Keras's own, made to give the same result on any number of replicas."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from tpuline.job.training import Train
from tpuline.models.build import optimizers
from tpuline.models.patching import replaced
from tpuline.models.sanity.probes import overrides
from tpuline.models.task_loss import TaskLoss
from tpuline.trainer.batches import prepared
from tpuline.trainer.step import Logs, Micro, accumulated, random_streams, scalars, track_loss


def train_step(model: keras.Model, settings: Train, batch: Sequence[Any], step: tf.Tensor) -> Logs:
    """Update the weights."""

    def run(part: Sequence[Any], number: tf.Tensor) -> Logs:
        return _run(model, "train_step", prepared(part, settings.augment), number, settings.seed)

    return accumulated(model, run, batch, step, settings.accumulate, _loop)


def test_step(model: keras.Model, batch: Sequence[Any], step: tf.Tensor, task_loss: TaskLoss | None = None) -> Logs:
    """How many examples these rows stand for, and the loss summed over them. The rows have one and the same weight."""
    examples, data = tf.reduce_sum(batch[2]), prepared(batch[:2])
    logs = {"loss": _run(model, "test_step", data, step, 0)["loss"] * examples, "examples": examples}
    if task_loss:
        with random_streams(model, step, 0):
            logs["task_loss"] = task_loss(*data) * examples
    return logs


def _run(model: keras.Model, method: str, data: tuple[Any, ...], step: tf.Tensor, seed: int) -> Logs:
    with random_streams(model, step, seed, tf.distribute.get_replica_context().replica_id_in_sync_group):
        model.reset_metrics()
        # With weights, Keras also shares out among the replicas a loss that the user has already averaged.
        if len(data) == 2 and not overrides(model, method):
            data = (*data, keras.tree.map_structure(_ones, data[1]))
        return scalars(getattr(model, method)(data))


def _ones(y: tf.Tensor) -> tf.Tensor:
    """A loss of numbers is their mean over the last axis, and a loss of indices has one for each."""
    return tf.ones([y.shape[0], 1] if y.dtype.is_floating else y.shape)


def _loop(micro: Micro, sums: list[tf.Tensor], count: int) -> tuple[list[tf.Tensor], tf.Tensor]:
    def body(index: tf.Tensor, sums: list[tf.Tensor], rows: tf.TensorArray) -> tuple[tf.Tensor, Any, tf.TensorArray]:
        sums, figures = micro(index, sums)
        return index + 1, sums, rows.write(index, figures)

    start = (0, sums, tf.TensorArray(tf.float32, count))
    _, sums, rows = tf.while_loop(
        lambda index, *_: index < count, body, start, parallel_iterations=1, maximum_iterations=count
    )
    return sums, rows.stack()


def adapt(model: keras.Model) -> None:
    """Call it once, before a step is traced."""
    _clip_after_summing(model)
    track_loss(model)


@contextmanager
def replicas_hidden(model: keras.Model) -> Iterator[None]:
    """While steps are traced in here, a model that computes its own loss sees one replica, and gradients are averaged.

    Keras divides its own losses by the replicas, and then sums the gradients. A mean that the user takes is not
    divided, and a loss that the user reports is not multiplied back.
    """
    strategy = tf.distribute.get_strategy

    class Alone:
        num_replicas_in_sync = 1

        def __getattr__(self, name: str) -> Any:
            return getattr(strategy(), name)

    def undivided(function: Callable[..., tf.Tensor], *arguments: Any, **options: Any) -> tf.Tensor:
        return function(*arguments, **options) * strategy().num_replicas_in_sync

    with ExitStack() as stack:
        if any(overrides(model, method) for method in ("train_step", "test_step", "compute_loss")):
            stack.enter_context(replaced(tf.distribute, "get_strategy", Alone))
            for name in ("compute_average_loss", "scale_regularization_loss"):
                stack.enter_context(replaced(tf.nn, name, partial(undivided, getattr(tf.nn, name))))
        yield


def _clip_after_summing(model: keras.Model) -> None:
    """Keras clips each replica's share of the gradient and then sums: the limit would grow with the replicas."""
    for optimizer in optimizers(model):
        kind = type(optimizer)

        def summed_and_clipped(gradients: list[tf.Tensor], self: Any = optimizer, kind: Any = kind) -> list[tf.Tensor]:
            # Dense, as on a TPU: an embedding's sparse gradient repeats rows, which spoils its norm and its square.
            pairs = kind._all_reduce_sum_gradients(self, [(tf.convert_to_tensor(g), None) for g in gradients])
            # Less than 1 where the replicas are hidden.
            share = tf.distribute.get_strategy().num_replicas_in_sync / self._distribution_strategy.num_replicas_in_sync
            return kind._clip_gradients(self, [gradient if share == 1 else gradient * share for gradient, _ in pairs])

        optimizer._clip_gradients = summed_and_clipped
        optimizer._all_reduce_sum_gradients = lambda pairs: pairs
