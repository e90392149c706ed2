"""Lets this machine build a model that is larger than its memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from keras.src.backend import Variable

from tpuline.cloud.accelerators import Accelerator
from tpuline.job.verdict import Problem, Refusal, size

FILLED_BYTES = 2**27
"""So much of a model gets its real first values."""
SMALL_BYTES = 2**20


@dataclass
class Made:
    bytes: int = 0
    blank: bool = False
    """Some weights hold no meaningful values."""


@contextmanager
def blank_weights(tpu: Accelerator) -> Iterator[Made]:
    """Leaves a large model's weights unwritten, so that they take addresses and no memory.

    Raises Refusal, before it is made, at the first that the TPU could not hold.
    """
    made = Made()
    initialize = Variable._initialize_with_initializer

    def sparingly(variable: keras.Variable, initializer: Callable[..., Any]) -> None:
        wanted = math.prod(variable.shape) * tf.as_dtype(variable.dtype).size
        made.bytes += wanted
        if made.bytes > tpu.hbm_bytes:
            raise Refusal([_too_heavy(variable, made.bytes, tpu)])
        if made.bytes > FILLED_BYTES and wanted > SMALL_BYTES:
            made.blank, initializer = True, lambda shape, dtype: tf.raw_ops.Empty(shape=shape, dtype=dtype)
        initialize(variable, initializer)

    with mock.patch.object(Variable, "_initialize_with_initializer", sparingly):
        yield made


def _too_heavy(variable: keras.Variable, total: int, tpu: Accelerator) -> Problem:
    return Problem(
        where=f"weight '{variable.path}', of shape {tuple(variable.shape)}",
        why=f"With it the weights and the optimizer's state need {size(total)} of memory. Each core holds them all, "
        f"and {tpu.name} has {size(tpu.hbm_bytes)}.",
        fix="Make the model smaller, or take a type with more memory. No batch size helps.",
    )
