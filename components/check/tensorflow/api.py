"""The check, for a Keras model at hand."""

import time
from numbers import Integral
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tpuline.cloud.catalog.accelerators import tpu_type
from tpuline.components.check.assess import assess
from tpuline.components.check.explain import NO_WINDOW, STRINGS, explained, problem
from tpuline.components.check.memory import hlo
from tpuline.components.check.memory.compiler import compiler_name, open_compiler
from tpuline.components.check.memory.fitting import Fitting, Setup
from tpuline.components.check.tensorflow.lowering import Step
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import BadInput
from tpuline.job.problem import Refusal
from tpuline.job.training import check_batch
from tpuline.models.sanity.probes import name_layer

OPEN_SHAPE = (
    "One of its axes has no fixed length, and a TPU compiles for shapes that are fixed in advance.",
    "Give the Input its full shape, or pass an example as x.",
)


def check(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    *,
    batch_size: int | None = None,
    tpu: str = "v5litepod-1",
    largest_batch: bool = False,
) -> Verdict:
    """Compile the model's training step for a TPU type, with no TPU. Print the result, or read its `ok`.

    `x` and `y` are arrays or TensorSpecs, nested as for `fit`, or `x` is a batched tf.data.Dataset. Only the shape and
    type of a row count. By default they follow from the model's inputs, outputs and loss. `batch_size` is over all
    replicas; by default each gets 32, or what the model fixes. A model that is not compiled is checked with Adam and a
    squared loss. The weights are left as they are.
    """
    kind = tpu_type(tpu)
    if not isinstance(model, keras.Model) or keras.backend.backend() != "tensorflow":
        raise BadInput("check takes a keras.Model on the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if kind.generation == "tpu7x":
        raise BadInput(f"There is no TensorFlow for {tpu}. Check a job with train.engine: jax, with `tpuline check`.")
    if model._distribute_strategy:
        raise BadInput("check takes a model that was built outside any strategy's scope. Build one more for it.")
    inputs = getattr(model, "inputs", None) if model.built else None
    if x is None and not inputs:
        raise BadInput("The model does not say what it takes. Pass an example: check(model, x).")
    if batch_size is None:
        batch_size = ((inputs and inputs[0].shape[0]) or 32) * kind.replicas
    if not isinstance(batch_size, Integral) or batch_size < 1:
        raise BadInput(f"batch_size is {batch_size}. Give a positive whole number.")
    batch_size = int(batch_size)
    check_batch(batch_size, kind.replicas, kind.name)
    x, y = _examples(x, y)

    started = time.perf_counter()
    try:
        with open_compiler(kind) as compiler, explained(None):
            x = _declared_inputs(model) if x is None else x
            setup = Setup(kind, batch_size)
            step = _training_step(model, x, y, setup.rows)
            verdict = assess(model, hlo.parse(step.program(setup)), Fitting(step, compiler), setup, largest_batch)
    except Refusal as refusal:
        verdict = Verdict(ok=False, problems=refusal.problems, estimated=not compiler_name(kind))
    verdict.tpu, verdict.batch_size, verdict.seconds = tpu, batch_size, time.perf_counter() - started
    return verdict


def _examples(x: Any, y: Any) -> tuple[Any, Any]:
    def shaped(value: Any) -> Any:
        if value is None or (hasattr(value, "dtype") and getattr(value, "shape", ()) != ()):
            return value
        if hasattr(value, "columns"):
            return np.asarray(value)
        raise BadInput(f"x and y must be arrays with a row for each example, not {value!r:.40}. Use np.asarray.")

    if isinstance(x, tf.data.Dataset):
        x, y, _ = keras.utils.unpack_x_y_sample_weight(x.element_spec)
    return keras.tree.map_structure(shaped, (x, y))


def _declared_inputs(model: keras.Model) -> Any:
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def _training_step(model: keras.Model, x: Any, y: Any, batch: int) -> Step:
    _refuse_inputs(model, x)
    trained = model if model.compiled else _with_any_loss(model)
    if y is None and trained.loss is not None:
        y = _targets(trained, trained(_shaped(keras.KerasTensor, x, batch)))
    data = (x,) if y is None else (x, y)
    trained._symbolic_build(data_batch=_shaped(keras.KerasTensor, data, batch))

    def step(_: int, *data: Any) -> Any:
        return trained.train_step(data[0] if y is None else data)

    return Step(trained, step, lambda rows: _shaped(tf.TensorSpec, data, rows))


def _refuse_inputs(model: keras.Model, x: Any) -> None:
    recurrent = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.RNN)]
    problems = []
    for path, tensor in keras.tree.flatten_with_path(x):
        declared = isinstance(tensor, keras.KerasTensor)
        where = f"input '{tensor.name}'" if declared else "input x" + "".join(f"[{key!r}]" for key in path)
        if _dtype(tensor) == "string":
            problems.append(problem(where, STRINGS))
        elif recurrent and None in tuple(tensor.shape)[1:2]:
            problems.append(problem(f"{name_layer(recurrent[0])}, fed by {where}", NO_WINDOW))
        elif None in tuple(tensor.shape)[1:]:
            problems.append(problem(where, OPEN_SHAPE))
    if problems:
        raise Refusal(problems)


def _with_any_loss(model: keras.Model) -> keras.Model:
    class Trainable(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.inner = model

        def call(self, x: Any, training: bool = False) -> Any:
            return self.inner(x, training=training)

        def compute_loss(self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None) -> Any:
            return sum(keras.ops.mean(keras.ops.cast(output, "float32") ** 2) for output in keras.tree.flatten(y_pred))

    trainable = Trainable()
    trainable.compile("adam")
    return trainable


def _targets(model: keras.Model, outputs: Any) -> Any:
    """Shaped like the outputs or, for a sparse loss, like their classes' numbers."""

    def target(output: Any, loss: Any) -> keras.KerasTensor:
        sparse = "sparse" in f"{getattr(loss, '__name__', loss)}".lower()
        return keras.KerasTensor(output.shape[:-1], "int32") if sparse else keras.KerasTensor(output.shape)

    flat, losses = keras.tree.flatten(outputs), model.loss
    if isinstance(losses, dict):
        losses = [losses.get(name) for name in (sorted(outputs) if isinstance(outputs, dict) else model.output_names)]
    elif not isinstance(losses, list | tuple):
        losses = [losses] * len(flat)
    return keras.tree.pack_sequence_as(outputs, list(map(target, flat, losses)))


def _shaped(kind: Any, tensors: Any, batch: int) -> Any:
    return keras.tree.map_structure(lambda tensor: kind((batch, *tensor.shape[1:]), _dtype(tensor)), tensors)


def _dtype(tensor: Any) -> str:
    """As `fit` would pass it."""
    name = "string" if getattr(tensor.dtype, "kind", "") in ("O", "S", "U") else tf.as_dtype(tensor.dtype).name
    return "float32" if name == "float64" else name
