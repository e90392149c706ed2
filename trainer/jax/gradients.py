"""Attention and layer normalisation with gradients derived by hand. The values are Keras's own.

Autodiff keeps several arrays of (batch, heads, length, length) for each attention layer, which is most of a
transformer's memory. Here they are computed again, as in FlashAttention. And it goes through a normalisation op by op,
where the closed form takes two sums.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, partialmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from keras.layers import LayerNormalization

from tpuline.models.patching import replaced

HIDDEN = -1e30


@contextmanager
def lean_gradients() -> Iterator[None]:
    """For any model that is traced meanwhile. Keras takes another path for attention with dropout."""
    with (
        replaced(jax.nn, "dot_product_attention", partial(_attention, jax.nn.dot_product_attention)),
        replaced(LayerNormalization, "call", partialmethod(_normalisation, LayerNormalization.call)),
    ):
        yield


def _normalisation(layer: LayerNormalization, usual: Callable[..., jax.Array], inputs: jax.Array) -> jax.Array:
    if layer.rms_scaling or (np.ravel(layer.axis) % inputs.ndim).tolist() != [inputs.ndim - 1]:
        return usual(layer, inputs)
    outputs = _standardise(inputs.astype(jnp.promote_types(inputs.dtype, jnp.float32)), layer.epsilon)
    outputs = outputs * layer.gamma.value if layer.scale else outputs
    return (outputs + layer.beta.value if layer.center else outputs).astype(layer.compute_dtype)


@partial(jax.custom_vjp, nondiff_argnums=[1])
def _standardise(x: jax.Array, epsilon: float) -> jax.Array:
    return _standardise_forward(x, epsilon)[0]


def _standardise_forward(x: jax.Array, epsilon: float) -> tuple[jax.Array, Any]:
    centred = x - x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return (outputs := centred * scale), (outputs, scale)


def _standardise_backward(epsilon: float, kept: Any, gradient: jax.Array) -> tuple[jax.Array]:
    outputs, scale = kept
    along = outputs * (gradient * outputs).mean(-1, keepdims=True)
    return ((gradient - gradient.mean(-1, keepdims=True) - along) * scale,)


def _attention(usual: Callable[..., jax.Array], query: Any, key: Any, value: Any, *more: Any, **options: Any) -> Any:
    others = [each for name, each in options.items() if name not in ("mask", "scale", "is_causal", "implementation")]
    if more or any(each is not None for each in others) or query.ndim != 4 or query.shape[2] != key.shape[2]:
        return usual(query, key, value, *more, **options)
    visible = jnp.tri(query.shape[1], key.shape[1], dtype=bool) if options.get("is_causal") else jnp.array(True)
    if (mask := options.get("mask")) is not None:
        visible &= mask
    scale = options.get("scale")
    scaled = (query * (query.shape[-1] ** -0.5 if scale is None else scale)).astype(query.dtype)
    return _attend(*(each.swapaxes(1, 2) for each in (scaled, key, value)), visible).swapaxes(1, 2)


@jax.custom_vjp
def _attend(query: jax.Array, key: jax.Array, value: jax.Array, visible: jax.Array) -> jax.Array:
    """The axes are (batch, heads, length, width)."""
    return _attend_forward(query, key, value, visible)[0]


def _scores(query: jax.Array, key: jax.Array, visible: jax.Array) -> jax.Array:
    return jnp.where(visible, jnp.einsum("bnqh,bnkh->bnqk", query, key, preferred_element_type=jnp.float32), HIDDEN)


def _attend_forward(query: jax.Array, key: jax.Array, value: jax.Array, visible: jax.Array) -> tuple[jax.Array, Any]:
    scores = _scores(query, key, visible)
    weights = jnp.exp(scores - (most := scores.max(-1, keepdims=True)))
    total = weights.sum(-1, keepdims=True)
    output = (weights.astype(value.dtype) @ value / total).astype(value.dtype)
    return output, (query, key, value, visible, output, most, total)


def _attend_backward(kept: Any, gradient: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, None]:
    # Or else the compiler would see that it has had these scores, and keep them.
    (query, key, value, visible, output, most, total), gradient = jax.lax.optimization_barrier((kept, gradient))
    weights = jnp.exp(_scores(query, key, visible) - most) / total
    mean = jnp.sum(gradient.astype(jnp.float32) * output, -1, keepdims=True)
    of_weights = jnp.einsum("bnqh,bnkh->bnqk", gradient, value, preferred_element_type=jnp.float32)
    of_scores = jnp.where(visible, weights * (of_weights - mean), 0).astype(query.dtype)
    of_key = jnp.einsum("bnqh,bnqk->bnhk", query, of_scores).swapaxes(2, 3)
    of_value = jnp.einsum("bnqh,bnqk->bnhk", gradient, weights.astype(value.dtype)).swapaxes(2, 3)
    return of_scores @ key, of_key, of_value, None


_attend.defvjp(_attend_forward, _attend_backward)
_standardise.defvjp(_standardise_forward, _standardise_backward)
