"""SimpleRNN and LSTM with the input projection hoisted out of the time loop.

They take the arguments of Keras's layers and hold the same weights. With a mask, recurrent dropout or `unroll` they
run Keras's own loop.

Autodiff of a loop stores every intermediate and sums the kernel's gradient step by step. Here the loop holds only the
recurrent matmul and stores each step's pre-activation and states, and the kernel's gradient is one large matmul after
it. Each backend has a `recur`, which gives every step's output (time first), and then the last states.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import keras
from keras import ops

from tpuline.models.layers.saving import saved_as_keras_layer

UNROLLED_STEPS = 16
"""In a window so short, the loop's own work is much of a small layer's time."""

Tensors = Sequence[Any]


class _Hoisted:
    cell: Any
    go_backwards: bool
    unroll: bool
    compute_dtype: str

    def gates(self, z: Any, states: Tensors) -> Tensors:
        """The elementwise part of a cell: from the pre-activation and the states to the next, the output first."""
        raise NotImplementedError

    def inner_loop(self, sequences: Any, initial_state: Tensors, mask: Any, training: bool = False) -> tuple:
        cell = self.cell
        mask = keras.tree.flatten(mask)[0]
        dropout = cell.get_dropout_mask(sequences[:, 0]) if training and cell.dropout else None
        # Keras draws a list of masks when each gate has its own.
        if self.unroll or mask is not None or (training and cell.recurrent_dropout) or isinstance(dropout, list):
            return keras.layers.RNN.inner_loop(self, sequences, initial_state, mask, training)

        inputs = ops.transpose(sequences[:, ::-1] if self.go_backwards else sequences, [1, 0, 2])
        inputs = ops.cast(inputs, self.compute_dtype)
        projected = ops.tensordot(inputs if dropout is None else inputs * dropout, cell.kernel.value, 1)
        if cell.use_bias:
            projected += cell.bias.value
        kernel = ops.convert_to_tensor(cell.recurrent_kernel.value)
        recur = import_module(f"tpuline.models.layers.recurrence_{keras.backend.backend()}").recur
        short = isinstance(length := sequences.shape[1], int) and length <= UNROLLED_STEPS
        outputs, *states = recur(self.gates, projected, kernel, initial_state, training, short)
        return states[0], ops.transpose(outputs, [1, 0, 2]), states


@saved_as_keras_layer
class HoistedSimpleRNN(_Hoisted, keras.layers.SimpleRNN):
    def gates(self, z: Any, states: Tensors) -> Tensors:
        return [self.cell.activation(z)]


@saved_as_keras_layer
class HoistedLSTM(_Hoisted, keras.layers.LSTM):
    def gates(self, z: Any, states: Tensors) -> Tensors:
        activation, gate = self.cell.activation, self.cell.recurrent_activation
        admit, keep, candidate, show = ops.split(z, 4, axis=1)
        carry = gate(keep) * states[1] + gate(admit) * activation(candidate)
        return [gate(show) * activation(carry), carry]
