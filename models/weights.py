"""Weights as arrays named by path, which cross engines, devices and releases."""

import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.errors import TpulineError

if TYPE_CHECKING:
    import keras

FORMAT = 2
FORMAT_KEY = ".format"
"""Format 1 has no such entry, and names its arrays by position."""


def by_path(variables: Iterable["keras.Variable"]) -> dict[str, "keras.Variable"]:
    """Keras lets two variables have one path. The later ones get a number."""
    seen: Counter[str] = Counter()
    named = {}
    for variable in variables:
        seen[variable.path] += 1
        named[variable.path + (f"#{seen[variable.path]}" if seen[variable.path] > 1 else "")] = variable
    return named


@contextmanager
def fresh_names() -> Iterator[None]:
    """Keras numbers unnamed layers through a whole process. Within this, a model gets the same paths every time."""
    from keras.src.backend.common import global_state

    before = global_state.get_global_attribute("object_name_uids")
    global_state.set_global_attribute("object_name_uids", defaultdict(int))
    try:
        yield
    finally:
        global_state.set_global_attribute("object_name_uids", before)


def write_arrays(file: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """An .npz file, written one array at a time."""
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(f"{FORMAT_KEY}.npy", "w") as entry:
            np.save(entry, FORMAT)
        for path, array in arrays:
            with archive.open(f"{path}.npy", "w", force_zip64=True) as entry:
                # NumPy's format has no bfloat16, and float32 holds it exactly.
                np.save(entry, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


def read_arrays(file: Path, like: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """One at a time, in the order of `like`, whose paths and shapes they must have. The file may end before it does."""
    with np.load(file) as archive:
        _check_format(archive)
        names = stored_names(archive.files, like)
        if stray := next((path for path in names if path not in like), None):
            raise misfit(stray, "the model has no such weight")
        for path, wanted in like.items():
            if path in names:
                if (array := archive[names[path]]).shape != tuple(wanted.shape):
                    raise misfit(path, f"it was saved as {array.shape}, and is now {tuple(wanted.shape)}")
                yield path, array


def stored_names(entries: Sequence[str], paths: Iterable[str]) -> dict[str, str]:
    """By path, each array's name in a file with these entries. The paths are the model's, in order."""
    if FORMAT_KEY in entries:
        return {path: path for path in entries if path != FORMAT_KEY}
    return dict(zip([*paths, *entries], (f"arr_{index}" for index in range(len(entries))), strict=False))


def read_shapes(file: Path, origin: str) -> dict[str, tuple[int, ...]]:
    """Of every entry. It reads them all, one at a time, and so finds any damage."""
    try:
        with np.load(file) as archive:
            _check_format(archive)
            return {name: archive[name].shape for name in archive.files}
    except (zipfile.BadZipFile, ValueError, EOFError):
        raise TpulineError(f"{origin} is damaged. Restore it, or start from another version or from nothing.") from None


def _check_format(archive: Mapping[str, np.ndarray]) -> None:
    if FORMAT_KEY in archive and archive[FORMAT_KEY] > FORMAT:
        raise TpulineError(f"A newer tpuline wrote these weights (format {archive[FORMAT_KEY]}). Upgrade tpuline.")


def assign(variables: Mapping[str, "keras.Variable"], arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    left = dict(variables)
    for path, array in arrays:
        left.pop(path).assign(array)
    if left:
        raise misfit(next(iter(left)), "it was not saved")


def load_weights(model: "keras.Model", file: Path) -> None:
    variables = by_path(model.weights)
    assign(variables, read_arrays(file, variables))


def misfit(path: str, why: str) -> TpulineError:
    return TpulineError(
        f"The saved weights do not fit the model at '{path}': {why}. "
        "The model's build function must make the same model each time."
    )
