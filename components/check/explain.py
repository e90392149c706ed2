"""Turns an error into a refusal that names the place (the layer, the user's file and line), the cause and the fix.

Nothing here decides whether a model is valid: it is asked only after the framework or the compiler has said no.
"""

import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from types import FrameType

import keras

from tpuline.cloud.storage.bundle import OWN_FOLDERS
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.problem import Problem, Refusal
from tpuline.models import usercode
from tpuline.models.sanity.probes import name_layer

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
    "It works on strings, which a model is never given, and which a TPU lacks.",
    "Give the model numbers. tpuline encodes text and categories on the host, as spec.input_shape describes; "
    "in code of your own, move the layer into the input pipeline.",
)
CALLBACK = (
    "It calls back into Python, and a TPU runs only the compiled program.",
    "Write it with keras.ops or TensorFlow ops, or do it to the data beforehand.",
)
PYTHON_VALUE = (
    "Python asks for a tensor's value, which does not exist while the step is traced.",
    "Use keras.ops.where, keras.ops.cond, or keras.ops.while_loop with maximum_iterations, and no NumPy.",
)
LATE_VARIABLE = (
    "It makes a variable during the step, and every variable must be in place before the step is traced.",
    "Make it in the layer's __init__() or build().",
)
TENSORFLOW_OP = (
    "It uses a TensorFlow op, which the JAX engine cannot run.",
    "Write it with keras.ops, which runs on both engines, or set train.engine: tensorflow.",
)
GRADIENT_TAPE = (
    "It takes gradients with tf.GradientTape, which the JAX engine cannot run.",
    "Override compute_loss and leave the step to Keras, or take them with tpuline.gradients, which runs on both "
    "engines. Or set train.engine: tensorflow.",
)
COMPLEX128 = ("It computes in complex128, which a TPU lacks.", "Use complex64.")
BY_MESSAGE = {
    "Reverse-mode differentiation does not work for lax.while_loop": UNBOUNDED_LOOP,
    "NonConcreteBooleanIndexError|size argument of jnp|Shapes must be 1D sequences of concrete": DYNAMIC_SHAPE,
    r"Tracer\w+ConversionError|ConcretizationTypeError": PYTHON_VALUE,
    "fixed tensor list size|maximum_iteration": UNBOUNDED_LOOP,
    "Cannot unroll a RNN|Unrolling requires": NO_WINDOW,
    "compile-time constant|[Dd]ynamic (shape|dimension|size)|must be static|fully defined": DYNAMIC_SHAPE,
    r"symbolic `?tf\.Tensor|has no attribute 'numpy'|Iterating over a symbolic": PYTHON_VALUE,
    r"type[ =]'?string|Cast string|Cast \w+ to string|DT_STRING|tf\.string\b": STRINGS,
    "singleton tf.Variables|cannot add new elements of state": LATE_VARIABLE,
}
LIBRARIES = [
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")),
    Path(keras.__file__).parents[1],
    *OWN_FOLDERS,
]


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
    except Refusal:
        raise
    except Exception as caught:
        error = (isinstance(caught, BadInput) and caught.__cause__) or caught
        where = place_of_exception(error, code)
        if isinstance(error, AttributeError) and type(error.__context__).__module__ == "jax.errors":
            error = error.__context__ or error  # Keras fails as it tries to raise that anew.
        said = usercode.summary(error)
        if taking_strings := _takes_strings(error, where):
            raise Refusal([problem(taking_strings, STRINGS)]) from None
        if foreign := _through_tensorflow(error):
            raise Refusal([problem(where, foreign)]) from None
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


def _through_tensorflow(error: BaseException) -> Cause | None:
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in _frames(error)]
    if keras.backend.backend() != "jax" or not any(module.startswith("tensorflow.") for module in modules):
        return None
    return GRADIENT_TAPE if "tensorflow.python.eager.backprop" in modules else TENSORFLOW_OP


def _known_cause(message: str) -> Cause | None:
    return next((cause for pattern, cause in BY_MESSAGE.items() if re.search(pattern, message)), None)


def layer_of(operation: str, model: keras.Model) -> keras.Layer | None:
    """An operation's name is a path of layers' names. TensorFlow numbers the ones that it has seen before.

    JAX wraps them in what it did to them, as in `transpose(jvp(dense))`.
    """
    layers = {layer.name: layer for layer in model._flatten_layers() if not _is_cell(layer)}
    for scope in reversed(re.split("[/()]", operation)[:-1]):
        if layer := layers.get(scope) or layers.get(re.sub(r"_\d+$", "", scope)):
            return layer
    return None


def place_of_operation(operation: str, model: keras.Model) -> str:
    if layer := layer_of(operation, model):
        return name_layer(layer)
    return "the loss" if "compile_loss" in operation else "the training step"


def place_of_exception(error: BaseException, code: Path | None) -> str:
    layers = layers_of_exception(error)
    place = name_layer(layers[-1]) if layers else "the training step"
    return with_line(place, [(frame.f_code.co_filename, line) for frame, line in _frames(error)], code)


def layers_of_exception(error: BaseException) -> list[keras.Layer]:
    """Those that it passed through, the outermost first."""
    owners = [frame.f_locals.get("self") for frame, _ in _frames(error)]
    return [owner for owner in owners if isinstance(owner, keras.Layer) and not _is_cell(owner)]


def _frames(error: BaseException | None) -> Iterator[tuple[FrameType, int]]:
    """Outermost first. Keras raises anew what it catches from a layer, so those of the first exception follow."""
    while error:
        yield from traceback.walk_tb(error.__traceback__)
        error = error.__cause__ or error.__context__


def with_line(place: str, frames: Iterable[tuple[str, int]], code: Path | None) -> str:
    """Adds the innermost line of the user's own: in the job's folder or, with no job, outside the libraries."""
    if not code:  # The line that called the check is not at fault.
        frames = dropwhile(lambda frame: not Path(frame[0]).is_relative_to(Path(__file__).parent), frames)
    for name, line in reversed(list(frames)):
        file = Path(name)
        if code and file.is_relative_to(code.resolve()):
            return f"{place}, {file.relative_to(code.resolve())}, line {line}"
        if not code and file.is_absolute() and not any(map(file.is_relative_to, LIBRARIES)):
            return f"{place}, {file}, line {line}"
    return place


def _is_cell(layer: keras.Layer) -> bool:
    return hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)
