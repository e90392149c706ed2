"""One replica's step: Keras's own, made to give the same result on any number of replicas."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

from tpuline.job.errors import BadInput
from tpuline.trainer.model import optimizers

DRAWS_A_STEP = 2**20

Logs = dict[str, tf.Tensor]


def train_step(model: keras.Model, x: tf.Tensor, y: tf.Tensor, step: tf.Tensor, seed: int = 0) -> Logs:
    """Update the weights. The result holds this batch's own figures, `loss` first."""
    with _random_streams(model, step, seed):
        return _run(model, "train_step", x, y)


def test_step(model: keras.Model, x: tf.Tensor, y: tf.Tensor, weight: tf.Tensor, step: tf.Tensor) -> Logs:
    """How many examples these rows stand for, and the loss summed over them. The rows have one and the same weight."""
    examples = tf.reduce_sum(weight)
    with _random_streams(model, step, 0):
        return {"loss": _run(model, "test_step", x, y)["loss"] * examples, "examples": examples}


def can_validate(model: keras.Model) -> bool:
    """False for a model whose loss exists only inside its own train_step, such as a GAN."""
    return model.loss is not None or _overrides(model, "test_step") or not _overrides(model, "train_step")


def _run(model: keras.Model, method: str, x: tf.Tensor, y: tf.Tensor) -> Logs:
    model.reset_metrics()
    # With weights, Keras also shares out among the replicas a loss that the user has already averaged.
    return _scalars(getattr(model, method)((x, y) if _overrides(model, method) else (x, y, tf.ones(y.shape))))


def _overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def _scalars(logs: dict[str, Any] | None) -> Logs:
    tensors = {name: tf.cast(value, tf.float32) for name, value in (logs or {}).items()}
    scalars = {name: value for name, value in tensors.items() if value.shape.rank == 0}
    parts = [value for name, value in scalars.items() if "loss" in name]
    if not parts:
        raise BadInput("The model's own step returns no loss. End it with `return {'loss': loss}`.")
    return {"loss": scalars["loss"] if "loss" in scalars else tf.add_n(parts), **scalars}


@contextmanager
def _random_streams(model: keras.Model, step: tf.Tensor, seed: int) -> Iterator[None]:
    """Derives every random state from the seed, the step and the replica.

    Keras would draw the same dropout mask on every replica. And what is derived needs no checkpoint.
    """
    states = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    *keys, unseeded_key = (np.random.SeedSequence(seed).generate_state(len(states) + 1) >> 2).tolist()
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group

    def start(key: int, draw: int = 0) -> tf.Tensor:
        return tf.stack([key + step, replica * DRAWS_A_STEP + draw])

    for state, key in zip(states, keys, strict=True):
        state.value.assign(tf.cast(start(key), state.dtype))
    # For keras.random calls with no seed, whose global generator would be made in mid-trace.
    draws = itertools.count()
    unseeded = SimpleNamespace(next=lambda ordered: start(unseeded_key, next(draws)))
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, unseeded)
    try:
        yield
    finally:
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, None)


def clip_after_summing(model: keras.Model) -> None:
    """Keras clips each replica's share of the gradient and then sums: the limit would grow with the replicas."""
    for optimizer in optimizers(model):
        kind = type(optimizer)

        def summed_and_clipped(gradients: list[tf.Tensor], self: Any = optimizer, kind: Any = kind) -> list[tf.Tensor]:
            # Dense, as on a TPU: an embedding's sparse gradient repeats rows, which spoils its norm and its square.
            pairs = kind._all_reduce_sum_gradients(self, [(tf.convert_to_tensor(g), None) for g in gradients])
            return kind._clip_gradients(self, [gradient for gradient, _ in pairs])

        optimizer._clip_gradients = summed_and_clipped
        optimizer._all_reduce_sum_gradients = lambda pairs: pairs
