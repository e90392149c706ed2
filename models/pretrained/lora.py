"""Low-rank adapters, as PEFT has them.

Keras's own add their product to the kernel, so each step pays for the whole kernel's gradient.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tpuline.job.errors import BadInput
from tpuline.models.pretrained.backbone import port_of
from tpuline.models.pretrained.tensors import LORA, LORA_SCALE


def add_adapters(backbone: keras.Model, rank: int, names: Sequence[str]) -> None:
    """To each dense layer whose tensor's name holds one of `names`."""
    dense = (
        each for each in backbone._flatten_layers() if isinstance(each, keras.layers.Dense | keras.layers.EinsumDense)
    )
    layers = [layer for layer in dense if port_of(layer.kernel)]
    chosen = [layer for layer in layers if any(name in layer.kernel.path for name in names)]
    if not layers:
        raise BadInput("model.lora adapts no layer: this model has no dense ones. Remove it, or set model.freeze.")
    if not chosen:
        known = ", ".join(sorted({layer.kernel.path.split(".")[-2] for layer in layers}))
        raise BadInput(f"model.lora adapts no layer: none has a name in model.options.lora_layers. It has {known}.")
    for layer in chosen:
        _adapt(layer, rank)


def _adapt(layer: keras.Layer, rank: int) -> None:
    inputs, kernel = getattr(layer, "equation", "ab,bc->ac").partition("->")[0].split(",")
    axes, shape = len(set(inputs) & set(kernel)), tuple(layer.kernel.shape)
    bound = math.prod(shape[:axes]) ** -0.5
    first = np.random.uniform(-bound, bound, (*shape[:axes], rank))
    layer._tracker.unlock()
    down = layer.add_weight(shape=first.shape, initializer=lambda shape, dtype: first.astype(dtype))
    up = layer.add_weight(shape=(rank, *shape[axes:]), initializer="zeros")
    layer._tracker.lock()
    down._path, up._path = (layer.kernel.path + end for end in LORA)
    linear, activation, layer.activation = layer.call, layer.activation, None

    def call(inputs: Any, training: bool | None = None) -> Any:
        outputs = linear(inputs) + ops.tensordot(ops.tensordot(inputs, down, axes) * LORA_SCALE, up, 1)
        return activation(outputs) if activation else outputs

    layer.call = call
