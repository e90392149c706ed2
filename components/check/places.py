"""Names the layer, and the user's file and line, behind an operation or an exception."""

import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from pathlib import Path
from types import FrameType

import keras

LIBRARIES = [
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")),
    Path(keras.__file__).parents[1],
    *(Path(__file__).parents[2] / name for name in ("components", "trainer")),
]


def layer_of(operation: str, model: keras.Model) -> keras.Layer | None:
    """An operation's name is a path of layers' names. TensorFlow numbers the ones that it has seen before."""
    layers = {layer.name: layer for layer in model._flatten_layers() if not _is_cell(layer)}
    for scope in reversed(operation.split("/")[:-1]):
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
        frames = dropwhile(lambda frame: Path(frame[0]).parent != Path(__file__).parent, frames)
    for name, line in reversed(list(frames)):
        file = Path(name)
        if code and file.is_relative_to(code.resolve()):
            return f"{place}, {file.relative_to(code.resolve())}, line {line}"
        if not code and file.is_absolute() and not any(map(file.is_relative_to, LIBRARIES)):
            return f"{place}, {file}, line {line}"
    return place


def name_layer(layer: keras.Layer) -> str:
    return f"layer '{layer.name}' ({type(layer).__name__})"


def _is_cell(layer: keras.Layer) -> bool:
    return hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)
