"""From a training step to XLA's program for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from tensorflow.python.ops import gen_image_ops

from tpuline.components.check.explain import explain_lowering
from tpuline.job.verdict import Refusal


@dataclass(frozen=True)
class Subject:
    """One replica's training step, at any batch size."""

    model: keras.Model
    step: Callable[..., Any]
    arguments: Callable[[int], tuple]
    """The step's TensorSpecs, for a replica's batch."""
    code: Path | None = None


def lower(subject: Subject, batch: int) -> bytes:
    """An HloModuleProto. Raises Refusal, or whatever the model raises while it is traced."""
    nested = subject.arguments(batch)
    arguments = keras.tree.flatten(nested)  # TensorFlow lowers from specs only if none is nested.

    @tf.function(jit_compile=True, autograph=False)
    def function(*tensors: tf.Tensor) -> Any:
        return subject.step(*keras.tree.pack_sequence_as(nested, tensors))

    with (
        mock.patch.object(gen_image_ops, "resize_nearest_neighbor_grad", _like_resize_gradient),
        # A TPU VM has no GPU, so Keras would not choose cuDNN there.
        mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=False),
    ):
        graph = function.get_concrete_function(*arguments).graph
    try:
        return function.experimental_get_compiler_ir(*arguments)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError) as error:
        raise Refusal(explain_lowering(str(error), graph, subject.model, subject.code)) from None


def _like_resize_gradient(gradient: tf.Tensor, size: tf.Tensor, **options: bool) -> tf.Tensor:
    """Stands in, with the same shapes, for the one op that has an XLA kernel for the TPU and none for the CPU."""
    return tf.raw_ops.ResizeNearestNeighbor(images=gradient, size=size, **options)
