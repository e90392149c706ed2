"""The hoisted layers' time loop, on JAX."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp

Arrays = list[jax.Array]
Gates = Callable[[jax.Array, Arrays], Arrays]


def recur(
    gates: Gates, projected: jax.Array, kernel: jax.Array, states: Sequence[jax.Array], training: bool, unroll: bool
) -> Arrays:
    return _run(gates, unroll, projected, kernel, [state.astype(projected.dtype) for state in states])


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run(gates: Gates, unroll: bool, projected: jax.Array, kernel: jax.Array, first: Arrays) -> Arrays:
    def step(states: Arrays, row: jax.Array) -> tuple[Arrays, jax.Array]:
        states = gates(row + states[0] @ kernel, states)
        return states, states[0]

    last, outputs = jax.lax.scan(step, first, projected, unroll=unroll)
    return [outputs, *last]


def _forward(
    gates: Gates, unroll: bool, projected: jax.Array, kernel: jax.Array, first: Arrays
) -> tuple[Arrays, tuple]:
    def step(states: Arrays, row: jax.Array) -> tuple[Arrays, Arrays]:
        z = row + states[0] @ kernel
        return gates(z, states), [z, *states]

    last, saved = jax.lax.scan(step, first, projected, unroll=unroll)
    return [jnp.concatenate([saved[1][1:], last[0][None]]), *last], (kernel, saved)


def _backward(gates: Gates, unroll: bool, kept: tuple, d_results: Arrays) -> tuple[jax.Array, jax.Array, Arrays]:
    (kernel, saved), (d_outputs, *d_last) = kept, d_results
    transposed = kernel.T

    def step(d_states: Arrays, row: Arrays) -> tuple[Arrays, jax.Array]:
        d_output, z, *states = row
        d_z, (_, *d_others) = jax.vjp(gates, z, states)[1]([d_states[0] + d_output, *d_states[1:]])
        return [d_z @ transposed, *d_others], d_z

    d_first, d_z = jax.lax.scan(step, d_last, [d_outputs, *saved], reverse=True, unroll=unroll)
    return d_z, jnp.einsum("tbh,tbz->hz", saved[1], d_z), d_first


_run.defvjp(_forward, _backward)
