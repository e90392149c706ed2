"""Packs an encoder's texts for a training step, so that its blocks spend little on padding.

Each device sorts its own texts by length, and deals them back and forth into fewer and longer rows. A text attends
only to itself. The last block's output is unpacked, so nothing outside the blocks can tell.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from tpuline.models.patching import replaced

CUT_SHARE = 0.001
"""A step has one shape, so a row of unusually long texts loses the ends of its longest: so much of all tokens."""
MOST_IN_A_ROW, WIDTH_STEP, TRIED_TEXTS = 16, 8, 2**16
DOUBLING_WIDTH = 1024
"""About where attention across a row costs as much as the rest of a block."""


@dataclass(frozen=True)
class Layout:
    """Of one device's texts."""

    rows: int
    in_a_row: int
    width: int

    @property
    def cost(self) -> int:
        return self.rows * self.width * (DOUBLING_WIDTH + self.width)


def ranks(rows: int, in_a_row: int) -> np.ndarray:
    """For each row, its texts' ranks by length."""
    dealt = np.arange(rows * in_a_row).reshape(in_a_row, rows)
    dealt[1::2] = dealt[1::2, ::-1]
    return dealt.T


def cheapest_layout(counts: Sequence[int], texts: int) -> Layout:
    """`counts` has the training texts of each length, from 1 token up to the window."""
    window, shares = len(counts), np.divide(counts, sum(counts))
    tried = np.sort(1 + np.random.default_rng(0).choice(window, (1 + TRIED_TEXTS // texts, texts), p=shares))

    def layout(in_a_row: int) -> Layout:
        filled, width = tried[:, ranks(texts // in_a_row, in_a_row)].sum(axis=-1), window
        while (filled - width).clip(0).sum() > CUT_SHARE * filled.sum():
            width += WIDTH_STEP
        return Layout(texts // in_a_row, in_a_row, width)

    return min((layout(count) for count in range(1, MOST_IN_A_ROW + 1) if texts % count == 0), key=lambda one: one.cost)


class Packing:
    """Where one batch's tokens go. The first axis of its arrays is the device."""

    def __init__(self, mask: jax.Array, layout: Layout) -> None:
        rows, in_a_row, width, self.window = layout.rows, layout.in_a_row, layout.width, mask.shape[1]
        lengths, self.width = mask.sum(axis=1).reshape(-1, rows * in_a_row), width
        texts, lengths = (each(lengths)[:, ranks(rows, in_a_row)] for each in (jnp.argsort, jnp.sort))
        # The greatest length to which the texts of a row can be cut so that they fit.
        longest = ((width - lengths.cumsum(-1) + lengths) // np.arange(in_a_row, 0, -1)).max(-1, keepdims=True)
        kept = jnp.minimum(lengths, longest)
        starts = kept.cumsum(-1) - kept

        seat = (np.arange(width)[:, None] >= (starts + kept)[:, :, None]).sum(-1)
        self.visible = (seat[..., None] == seat[..., None, :]).reshape(-1, width, width)
        offsets = jnp.take_along_axis(texts * self.window - starts, seat.clip(max=in_a_row - 1), -1)
        self.sources = (offsets + np.arange(width)).reshape(len(texts), -1)

        unsorted = jnp.argsort(texts.reshape(len(texts), -1))
        firsts, kept = (
            jnp.take_along_axis(each.reshape(unsorted.shape), unsorted, 1)[..., None]
            for each in (starts + width * np.arange(rows)[:, None], kept)
        )
        self.places = (firsts + jnp.minimum(np.arange(self.window), kept - 1)).reshape(len(texts), -1)

    def pack(self, padded: jax.Array) -> jax.Array:
        return _moved(padded, self.sources, self.width)

    def unpack(self, packed: jax.Array) -> jax.Array:
        return _moved(packed, self.places, self.window)


@contextmanager
def packed(model: keras.Model, packing: Packing) -> Iterator[None]:
    """For one call of the model."""
    blocks, called = [layer for layer in model._flatten_layers() if type(layer).__name__ == "TransformerEncoder"], 0

    def call(block: Callable[..., jax.Array], inputs: jax.Array, padding_mask: Any = None, **options: Any) -> jax.Array:
        nonlocal called
        called += 1
        outputs = block(packing.pack(inputs) if called == 1 else inputs, attention_mask=packing.visible, **options)
        return packing.unpack(outputs) if called == len(blocks) else outputs

    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(replaced(block, "_dispatch_call", partial(call, block._dispatch_call)))
        yield


def _moved(tokens: jax.Array, sources: jax.Array, length: int) -> jax.Array:
    """Within each device, into rows of this length."""
    own = tokens.reshape(len(sources), -1, tokens.shape[-1])
    return jnp.take_along_axis(own, sources[..., None], 1, mode="clip").reshape(-1, length, tokens.shape[-1])
