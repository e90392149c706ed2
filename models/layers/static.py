"""Rewrites a model so that a TPU takes its recurrent layers."""

from numbers import Integral
from typing import Any

import keras

from tpuline.job.errors import BadInput
from tpuline.models.layers.rnn import HoistedLSTM, HoistedSimpleRNN

HOISTED = {keras.layers.SimpleRNN: HoistedSimpleRNN, keras.layers.LSTM: HoistedLSTM}


def make_static(model: keras.Model, window: int | None = None) -> keras.Model:
    """An equal model with copies of the weights, hoisted recurrent layers, and `window` steps on each open time axis.

    It is compiled as the original was, with a fresh optimizer.
    """
    if not (getattr(model, "built", False) and getattr(model, "inputs", None)):
        raise BadInput(
            "make_static takes a Sequential or functional model that begins with an Input. "
            "A subclassed model needs no rewriting: give it inputs of one fixed length."
        )
    if window is not None and not (isinstance(window, Integral) and window > 0):
        raise BadInput(f"window is {window}. Give the number of time steps, 1 or more.")
    declared = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    inputs = keras.tree.map_structure(lambda tensor: _fixed(tensor, window), declared)
    if window and all(tensor.shape[1:2] != (window,) for tensor in keras.tree.flatten(inputs)):
        shapes = ", ".join(str(tensor.shape) for tensor in model.inputs)
        raise BadInput(f"The model's time axis is fixed already, and not at {window}: it takes {shapes}. Omit window.")
    static = _clone(model, inputs)
    for layer in static._flatten_layers():
        # In place, to reach those inside Bidirectional and other wrappers, which make their own copies.
        layer.__class__ = HOISTED.get(type(layer), type(layer))
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
    if model.compiled:
        fresh = type(model.optimizer).from_config(model.optimizer.get_config())
        static.compile(**model._compile_config.config | {"optimizer": fresh})
    return static


def _fixed(tensor: keras.KerasTensor, window: int | None) -> keras.KerasTensor:
    shape = tuple(tensor.shape)
    if shape[1:2] == (None,):
        if window is None:
            raise BadInput(f"Input '{tensor.name}' has no fixed length. Give one: make_static(model, window=...).")
        shape = (shape[0], window, *shape[2:])
    return keras.Input(batch_shape=shape, dtype=tensor.dtype, name=tensor.name)


def _clone(model: keras.Model, inputs: Any) -> keras.Model:
    copies: dict[keras.Layer, keras.Layer] = {}

    def copy(layer: keras.Layer) -> keras.Layer:
        # With no weights it can be shared, which keeps what a config loses: a function, or an adapted vocabulary.
        if not getattr(layer, "weights", None):
            return layer
        try:
            copies[layer] = type(layer).from_config(layer.get_config())
        except (NotImplementedError, TypeError) as error:
            raise BadInput(f"Layer '{layer.name}' cannot be copied. Give it get_config and from_config.") from error
        return copies[layer]

    clone = keras.models.clone_model(model, inputs, copy, recursive=True)
    for original, layer in copies.items():
        layer.set_weights(original.get_weights())
        for part in layer._flatten_layers():
            if hasattr(part, "finalize_state"):  # Normalization computes with constants that it makes from its weights.
                part.finalize_state()
    return clone
