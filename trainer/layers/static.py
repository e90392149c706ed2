"""Rewrites a model so that a TPU takes its recurrent layers."""

from typing import Any

import keras

from tpuline.job.errors import BadInput
from tpuline.trainer.layers.rnn import HoistedLSTM, HoistedSimpleRNN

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
    if window is not None and window < 1:
        raise BadInput(f"window is {window}. Give the number of time steps, 1 or more.")
    declared = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    inputs = keras.tree.map_structure(lambda tensor: _fixed(tensor, window), declared)
    if window and all(tensor.shape[1:2] != (window,) for tensor in keras.tree.flatten(inputs)):
        shapes = ", ".join(str(tensor.shape) for tensor in model.inputs)
        raise BadInput(f"The model's time axis is fixed already, and not at {window}: it takes {shapes}. Omit window.")
    static = keras.models.clone_model(model, inputs, _copy, recursive=True)
    static.set_weights(model.get_weights())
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


def _copy(layer: Any) -> Any:
    # A Lambda's function would be stored as bytecode, which Keras refuses to load. It has no weights, so share it.
    return layer if isinstance(layer, keras.layers.Lambda) else type(layer).from_config(layer.get_config())
