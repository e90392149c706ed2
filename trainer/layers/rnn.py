"""SimpleRNN and LSTM with the input projection hoisted out of the time loop.

They take the arguments of Keras's layers and hold the same weights. With a mask, recurrent dropout or `unroll` they
run Keras's own loop.
"""

from typing import Any, TypeVar

import keras
import tensorflow as tf
from keras.src.api_export import REGISTERED_OBJS_TO_NAMES

from tpuline.trainer.layers.recurrence import Tensors, recur

Class = TypeVar("Class", bound=type)


def _saved_as_keras_layer(cls: Class) -> Class:
    """A .keras file then names Keras's own layer, in its config and its weights' paths, and loads with no tpuline."""
    original = cls.__bases__[-1]
    cls.__name__ = original.__name__
    REGISTERED_OBJS_TO_NAMES[cls] = REGISTERED_OBJS_TO_NAMES[original]
    return cls


class _Hoisted:
    cell: Any
    go_backwards: bool
    unroll: bool
    compute_dtype: str

    def gates(self, z: tf.Tensor, states: Tensors) -> Tensors:
        raise NotImplementedError

    def inner_loop(self, sequences: tf.Tensor, initial_state: Tensors, mask: Any, training: bool = False) -> tuple:
        cell = self.cell
        mask = keras.tree.flatten(mask)[0]
        dropout = cell.get_dropout_mask(sequences[:, 0]) if training and cell.dropout else None
        # Keras draws a list of masks when each gate has its own.
        if self.unroll or mask is not None or (training and cell.recurrent_dropout) or isinstance(dropout, list):
            return keras.layers.RNN.inner_loop(self, sequences, initial_state, mask, training)

        inputs = tf.transpose(sequences[:, ::-1] if self.go_backwards else sequences, [1, 0, 2])
        inputs = tf.cast(inputs, self.compute_dtype)
        projected = tf.tensordot(inputs if dropout is None else inputs * dropout, cell.kernel.value, 1)
        if cell.use_bias:
            projected += cell.bias.value
        kernel = tf.convert_to_tensor(cell.recurrent_kernel.value)
        outputs, *states = recur(self.gates, projected, kernel, initial_state, training)
        return states[0], tf.transpose(outputs, [1, 0, 2]), states


@_saved_as_keras_layer
class HoistedSimpleRNN(_Hoisted, keras.layers.SimpleRNN):
    def gates(self, z: tf.Tensor, states: Tensors) -> Tensors:
        return [self.cell.activation(z)]


@_saved_as_keras_layer
class HoistedLSTM(_Hoisted, keras.layers.LSTM):
    def gates(self, z: tf.Tensor, states: Tensors) -> Tensors:
        activation, gate = self.cell.activation, self.cell.recurrent_activation
        admit, keep, candidate, show = tf.split(z, 4, axis=1)
        carry = gate(keep) * states[1] + gate(admit) * activation(candidate)
        return [gate(show) * activation(carry), carry]
