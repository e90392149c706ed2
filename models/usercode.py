"""Runs a user's model file, and points at the line that fails."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from tpuline.job.errors import BadInput, TpulineError, suggest

_folders: set[Path] = set()


@contextmanager
def opened(code: Path, address: str) -> Iterator[Callable[..., Any]]:
    """The function at FILE.py:FUNCTION, imported afresh, with the job's folder as the working one."""
    name, _, function = address.rpartition(":")
    file = (code / name).resolve()
    if not file.is_relative_to(code.resolve()) or not file.is_file():
        files = [path.relative_to(code).as_posix() for path in code.rglob("*.py")]
        raise BadInput(f"model.build: the job's folder has no file {name}. {suggest(name, files) if files else ''}")
    _forget_modules(code.resolve())
    path = sys.path.copy()
    sys.path[:0] = [str(file.parent), str(code.resolve())]
    try:
        with blame(code), chdir(code):
            names = _execute(file)
            if not callable(names.get(function)):
                known = [key for key, value in names.items() if getattr(value, "__module__", "") == names["__name__"]]
                advice = suggest(function, known) if known else f"Add `def {function}(spec):`."
                raise BadInput(f"model.build: {name} has no function '{function}'. {advice}")
            yield names[function]
    finally:
        sys.path[:] = path


@contextmanager
def blame(code: Path | None) -> Iterator[None]:
    """Turns an exception that passed through the user's files into BadInput, naming the innermost line."""
    try:
        yield
    except TpulineError:
        raise
    except (Exception, SystemExit) as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
        for file, line in reversed(places):
            if code and Path(file).is_relative_to(code.resolve()):
                hint = " List its package in the file that model.requirements names."
                raise BadInput(
                    f"{Path(file).relative_to(code.resolve())}, line {line}: {summary(error)}"
                    f"{hint if isinstance(error, ModuleNotFoundError) else ''}"
                ) from error
        raise


def summary(error: BaseException) -> str:
    """An exception in one line, less the colours and the list of arguments that Keras adds."""
    text = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").partition("Arguments received by")[0]
    return f"{type(error).__name__}: {' '.join(text.split())[:1000].rstrip('.')}."


def _execute(file: Path) -> dict[str, Any]:
    # A file called keras.py or code.py must not take the place of the real module.
    name = f"job_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def _forget_modules(code: Path) -> None:
    """What a module made at import belongs to the scope, and to the job, that was open then."""
    _folders.add(code)
    prefixes = tuple(f"{folder}/" for folder in _folders)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(prefixes):
            del sys.modules[name]
