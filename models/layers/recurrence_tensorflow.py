"""The hoisted layers' time loop, on TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import tensorflow as tf

Tensors = Sequence[tf.Tensor]
Gates = Callable[[tf.Tensor, Tensors], Tensors]


def recur(
    gates: Gates, projected: tf.Tensor, kernel: tf.Tensor, states: Tensors, training: bool, unroll: bool
) -> Tensors:
    def step(states: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        states = gates(inputs[0] + tf.matmul(states[0], kernel), states)
        return states, states[:1]

    if training:
        return _recur_with_gradient(gates, unroll)(projected, kernel, *states)
    last, outputs = _scan(step, states, [projected], states[:1], unroll)
    return [*outputs, *last]


def _recur_with_gradient(gates: Gates, unroll: bool) -> Callable[..., Tensors]:
    @tf.custom_gradient
    def run(projected: tf.Tensor, kernel: tf.Tensor, *first: tf.Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
        def forward(states: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
            z = inputs[0] + tf.matmul(states[0], kernel)
            return gates(z, states), [z, *states]

        last, saved = _scan(forward, first, [projected], [projected[0], *first], unroll)

        # Under the layer's name, as TensorFlow's own gradients are, so that reports can trace its tensors.
        @_named(f"gradient_tape/{tf.get_current_name_scope()}/")
        def gradient(d_outputs: tf.Tensor, *d_last: tf.Tensor) -> Tensors:
            transposed = tf.transpose(kernel)

            def backward(d_states: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
                d_output, z, *states = inputs
                with tf.GradientTape() as tape:
                    tape.watch([z, states])
                    following = gates(z, states)
                d_z, *d_others = tape.gradient(following, [z, *states[1:]], [d_states[0] + d_output, *d_states[1:]])
                return [tf.matmul(d_z, transposed), *d_others], [d_z]

            d_first, (d_z,) = _scan(backward, d_last, [d_outputs, *saved], [projected[0]], unroll, reverse=True)
            flat_h, flat_d_z = tf.reshape(saved[1], [-1, kernel.shape[0]]), tf.reshape(d_z, [-1, kernel.shape[1]])
            return [d_z, tf.matmul(flat_h, flat_d_z, transpose_a=True), *d_first]

        return [tf.concat([saved[1][1:], last[0][None]], 0), *last], gradient

    return run


@contextmanager
def _named(scope: str) -> Iterator[None]:
    with tf.name_scope(scope):
        yield


def _scan(
    step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
    carried: Tensors,
    sequences: Tensors,
    emits: Tensors,
    unroll: bool,
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """What is carried out of the last step, and what the steps emitted, stacked. `emits` is a sample of the latter."""
    length = sequences[0].shape[0]
    if unroll:
        rows, steps = list(zip(*map(tf.unstack, sequences), strict=True)), {}
        for time in reversed(range(length)) if reverse else range(length):
            carried, steps[time] = step(carried, rows[time])
        return list(carried), [tf.stack(each) for each in zip(*(steps[time] for time in range(length)), strict=True)]

    length = length or tf.shape(sequences[0])[0]
    sources = [tf.TensorArray(sequence.dtype, length).unstack(sequence) for sequence in sequences]

    def body(count: tf.Tensor, carried: Tensors, stacks: list[tf.TensorArray]) -> tuple:
        time = length - 1 - count if reverse else count
        carried, emitted = step(carried, [source.read(time) for source in sources])
        return count + 1, list(carried), [stack.write(time, row) for stack, row in zip(stacks, emitted, strict=True)]

    empty = [tf.TensorArray(sample.dtype, length, element_shape=sample.shape) for sample in emits]
    _, carried, stacks = tf.while_loop(
        lambda count, *_: count < length, body, (0, list(carried), empty), maximum_iterations=length
    )
    return carried, [stack.stack() for stack in stacks]
