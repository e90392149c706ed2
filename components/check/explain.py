"""Turns what TensorFlow says into a refusal that names the place, the cause and the fix.

Nothing here decides whether a model is valid: it is asked only after TensorFlow or the compiler has said no.
"""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework import kernels

from tpuline.components.check.child import Crash
from tpuline.components.check.places import (
    layer_of,
    layers_of_exception,
    place_of_exception,
    place_of_operation,
    with_line,
)
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.verdict import Problem, Refusal
from tpuline.trainer import usercode

Cause = tuple[str, str]

UNBOUNDED_LOOP = (
    "A loop has no bound. For its gradient a TPU sets memory aside for every step, so it must know how many there are.",
    "Give the loop maximum_iterations, or a recurrent layer a fixed window.",
)
NO_WINDOW = (
    "The time axis has no fixed length, so the recurrent loop has no bound that a TPU can know in advance.",
    "Give it a fixed window: Input(shape=(window, features)), or tpuline.make_static(model, window=...). "
    "Pad and mask shorter sequences.",
)
DYNAMIC_SHAPE = (
    "A shape depends on the data's values. A TPU compiles for shapes that are fixed in advance.",
    "Keep the full, fixed shape (for a sequence, a fixed window) and mask what is not wanted, with keras.ops.where.",
)
STRINGS = (
    "It works on strings, and a TPU has no string tensors.",
    "Give the model numbers. tpuline encodes text and categories on the host, as spec.input_shape describes; "
    "in code of your own, move the layer into the input pipeline.",
)
CALLBACK = (
    "It calls back into Python, and a TPU runs only the compiled program.",
    "Write it with keras.ops or TensorFlow ops, or do it to the data beforehand.",
)
PYTHON_VALUE = (
    "Python asks for a tensor's value, which does not exist while the step is compiled for a TPU.",
    "Use keras.ops.where, keras.ops.cond, or keras.ops.while_loop with maximum_iterations, and no NumPy.",
)
LATE_VARIABLE = (
    "It makes a variable during the step, and a TPU needs every variable in place before the step is compiled.",
    "Make it in the layer's __init__() or build().",
)
OP_FIXES = {
    "ImageProjectiveTransform": "Take the layer out of the model and set train.augment, which runs on the host.",
    "LookupTable": "Look the values up before the model, in the input pipeline. In a job, tpuline encodes categories.",
    "PrintV2": "Remove tf.print, and return the value as a metric.",
}
BY_MESSAGE = {
    "fixed tensor list size|maximum_iteration": UNBOUNDED_LOOP,
    "Cannot unroll a RNN|Unrolling requires": NO_WINDOW,
    "compile-time constant|[Dd]ynamic (shape|dimension|size)|must be static|fully defined": DYNAMIC_SHAPE,
    r"symbolic `?tf\.Tensor|has no attribute 'numpy'|Iterating over a symbolic": PYTHON_VALUE,
    r"type[ =]'?string|Cast string|Cast \w+ to string|DT_STRING|tf\.string\b": STRINGS,
    "singleton tf.Variables|cannot add new elements of state": LATE_VARIABLE,
}


def problem(where: str, cause: Cause) -> Problem:
    return Problem(where=where, why=cause[0], fix=cause[1])


@contextmanager
def explained(code: Path | None, otherwise: Cause | None = None) -> Iterator[None]:
    """Turns an exception from building or tracing into a Refusal, where a TPU's limits or `otherwise` explain it.

    Any other is a plain fault in the model's code, and so BadInput.
    """
    filtering = keras.config.is_traceback_filtering_enabled()
    keras.config.disable_traceback_filtering()  # It would hide the layers' frames.
    try:
        with usercode.blame(code):
            yield
    except (Refusal, Crash):
        raise
    except Exception as caught:
        error = (isinstance(caught, BadInput) and caught.__cause__) or caught
        where, said = place_of_exception(error, code), usercode.summary(error)
        if taking_strings := _takes_strings(error, where):
            raise Refusal([problem(taking_strings, STRINGS)]) from None
        if otherwise:
            raise Refusal([problem(where, (f"{otherwise[0]} {said}", otherwise[1]))]) from None
        if cause := _known_cause(said):
            raise Refusal([problem(where, cause)]) from None
        if isinstance(caught, TpulineError):
            raise
        fault = BadInput(f"{where} fails on the training data's shapes. {said} Check the model and its loss.")
        fault.add_note(traceback.format_exc())  # For the run's log, since the message may name no line.
        raise fault from error
    finally:
        if filtering:
            keras.config.enable_traceback_filtering()


def explain_lowering(error: str, graph: tf.Graph, model: keras.Model, code: Path | None) -> list[Problem]:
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


def explain_compilation(error: str, where: str, recurrent: bool = False) -> Problem:
    said = error.removeprefix("Failed getting HLO text: '").strip().partition("\n")[0][:500]
    unknown = (f"The compiler refuses it: {said}", "Express this part with other ops or another dtype.")
    cause = _known_cause(said) or unknown
    return problem(where, NO_WINDOW if recurrent and cause in (UNBOUNDED_LOOP, DYNAMIC_SHAPE) else cause)


def _takes_strings(error: BaseException, where: str) -> str | None:
    """The input or the layer that wants strings. Given numbers, it may complain of anything, such as their shape."""
    for layer in layers_of_exception(error):
        if isinstance(layer, keras.layers.TextVectorization | keras.layers.StringLookup):
            return where
        for tensor in getattr(layer, "inputs", None) or ():
            if getattr(tensor, "dtype", None) == "string":
                return f"input '{tensor.name}'"
    return None


def _known_cause(message: str) -> Cause | None:
    return next((cause for pattern, cause in BY_MESSAGE.items() if re.search(pattern, message)), None)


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
