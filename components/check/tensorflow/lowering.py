"""From a TensorFlow training step to XLA's program for it, or to the reason why there is none."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import rnn
from tensorflow.python.framework import kernels
from tensorflow.python.ops import gen_image_ops

from tpuline.components.check.explain import (
    CALLBACK,
    STRINGS,
    Cause,
    explain_compilation,
    layer_of,
    place_of_operation,
    problem,
    with_line,
)
from tpuline.components.check.memory.fitting import Setup
from tpuline.job.problem import Problem, Refusal
from tpuline.models.build import state_of
from tpuline.models.patching import replaced

OP_FIXES = {
    "ImageProjectiveTransform": "Take the layer out of the model and set train.augment, which a TPU takes.",
    "LookupTable": "Look the values up before the model, in the input pipeline. In a job, tpuline encodes categories.",
    "PrintV2": "Remove tf.print, and return the value as a metric.",
}


@dataclass
class Step:
    """One replica's training step, at any batch size."""

    model: keras.Model
    function: Callable[..., Any]
    """From the number of micro-batches, and the arguments."""
    arguments: Callable[[int], tuple]
    """The step's TensorSpecs, for a replica's batch."""
    code: Path | None = None
    accumulates: bool = False
    engine: str = "tensorflow"
    _programs: dict[tuple[int, int], bytes] = field(default_factory=dict, init=False)

    def program(self, setup: Setup) -> bytes:
        if (key := (setup.rows, setup.accumulate)) not in self._programs:
            self._programs[key] = lower(self, *key)
        return self._programs[key]

    def weight_bytes(self, setup: Setup) -> int:
        """Ask once the step is traced, since that builds some optimizers."""
        return bytes_of(state_of(self.model).values())

    def batch_bytes(self, setup: Setup) -> int:
        return bytes_of(keras.tree.flatten(self.arguments(setup.rows)))


def bytes_of(tensors: Iterable[Any]) -> int:
    return sum(math.prod(tensor.shape) * tf.as_dtype(tensor.dtype).size for tensor in tensors)


def lower(step: Step, batch: int, accumulate: int = 1) -> bytes:
    """An HloModuleProto. Raises Refusal, or whatever the model raises while it is traced."""
    nested = step.arguments(batch)
    arguments = keras.tree.flatten(nested)  # TensorFlow lowers from specs only if none is nested.

    @tf.function(jit_compile=True, autograph=False)
    def function(*tensors: tf.Tensor) -> Any:
        return step.function(accumulate, *keras.tree.pack_sequence_as(nested, tensors))

    with (
        replaced(gen_image_ops, "resize_nearest_neighbor_grad", _like_resize_gradient),
        # A TPU VM has no GPU, so Keras would not choose cuDNN there.
        replaced(rnn, "_is_gpu_available", lambda: False),
    ):
        graph = function.get_concrete_function(*arguments).graph
    try:
        return function.experimental_get_compiler_ir(*arguments)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError) as error:
        raise Refusal(_explain_lowering(str(error), graph, step.model, step.code)) from None


def _like_resize_gradient(gradient: tf.Tensor, size: tf.Tensor, **options: bool) -> tf.Tensor:
    """Stands in, with the same shapes, for the one op that has an XLA kernel for the TPU and none for the CPU."""
    return tf.raw_ops.ResizeNearestNeighbor(images=gradient, size=size, **options)


def _explain_lowering(error: str, graph: tf.Graph, model: keras.Model, code: Path | None) -> list[Problem]:
    graphs = [graph, *(function.graph for function in graph._functions.values())]
    operations = {operation.name: operation for each in graphs for operation in each.get_operations()}

    def where(name: str) -> str:
        # A gradient's stack is the tape's, so look for the forward operation that its name begins with.
        scopes = name.removeprefix("gradient_tape/").split("/")
        starts = ("/".join(scopes[:end]) for end in range(len(scopes), 0, -1))
        frames: Any = next((operations[start].traceback for start in starts if start in operations), [])
        return with_line(place_of_operation(name, model), [(frame.filename, frame.lineno) for frame in frames], code)

    # One problem for each layer, told by its last op: tf.print formats a string, and then prints it.
    lacking = {
        place_of_operation(name, model): (name, operation)
        for name, operation in operations.items()
        if _lacks_kernel(operation) and not name.startswith("gradient_tape/")
    }
    if lacking:
        return [problem(where(name), _without_kernel(operation)) for name, operation in lacking.values()]
    node = next(iter(re.findall(r"{{node ([^}]+)}}", error)), "")
    return [explain_compilation(error, where(node), isinstance(layer_of(node, model), keras.layers.RNN))]


def _lacks_kernel(operation: tf.Operation) -> bool:
    """The registry holds XLA's kernels once something has been lowered. Placeholders become its arguments."""
    devices = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(operation.type).kernel}
    return "XLA_CPU_JIT" not in devices and operation.type != "Placeholder"


def _without_kernel(operation: tf.Operation) -> Cause:
    fix = next((fix for start, fix in OP_FIXES.items() if operation.type.startswith(start)), None)
    if "PyFunc" in operation.type:
        return CALLBACK
    if not fix and any(tensor.dtype == tf.string for tensor in (*operation.inputs, *operation.outputs)):
        return STRINGS
    return (
        f"TensorFlow {tf.__version__} has no TPU kernel for the op {operation.type}.",
        fix or "Express it with other ops, or do it to the data beforehand.",
    )
