"""Resolved requirements, installed on this machine. Each folder is made once and kept."""

import importlib.metadata
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name

from tpuline.cloud.log import log
from tpuline.cloud.storage.bundle import PACKAGE
from tpuline.job.base import digest
from tpuline.job.script import Lock
from tpuline.trainer.cache import cache_folder
from tpuline.trainer.packages.pins import Pins, from_git, parse_pins, pin_lines
from tpuline.trainer.packages.resolve import LIBTPU, NODE_PINS, TPU_BUILD, basis, node_pins, resolve
from tpuline.trainer.packages.uv import UvFailed, uv


def model_packages(code: Path, lock: Lock) -> Path:
    """A folder for sys.path, with what a model needs beyond the packages that every node has."""
    return _once(code, lock, lambda folder: _install(code, lock, "--python", sys.executable, "--target", folder))


def node_environment(code: Path, lock: Lock) -> Path:
    """A virtual environment with the very versions that were checked."""
    return _once(code, lock, lambda folder: _fill_environment(code, lock, folder))


def jax_environment() -> Path:
    """The JAX engine's own, since the TPU build of TensorFlow holds an older libtpu."""
    lock = Lock(file=NODE_PINS["jax"], pins=node_pins("jax"))
    return node_environment(PACKAGE / "requirements", lock)


def stand_in_environment(code: Path, lock: Lock) -> Path:
    """The same requirements without their TPU builds. Versions installed here are preferred: uv may have them."""
    versions: Pins = {canonicalize_name(found.name): found.version for found in importlib.metadata.distributions()}
    added, left_out = ["tensorflow"] if TPU_BUILD in lock.pins else [], [TPU_BUILD, *LIBTPU]

    def fill(folder: Path) -> None:
        pins = parse_pins(resolve(code, lock.file, added=added, preferred=lock.pins | versions, left_out=left_out))
        here = Lock(file=lock.file, pins=pins | from_git(lock.pins), added=added, left_out=left_out)
        _fill_environment(code, here, folder)

    return _once(code, lock, fill, sorted(versions.items()))


def _once(code: Path, lock: Lock, fill: Callable[[Path], None], *inputs: object) -> Path:
    folder = cache_folder("packages", digest(repr((basis(code, lock.file), lock, sys.prefix, sys.version, inputs))))
    with FileLock(f"{folder}.lock"):
        if not (folder / ".whole").exists():
            log.info("Installing %s.", lock.file)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                fill(folder)
            except UvFailed as error:
                raise error.explained(lock.file, "could not be installed") from None
            (folder / ".whole").touch()
    return folder


def _fill_environment(code: Path, lock: Lock, folder: Path) -> None:
    uv(code, "venv", "--python", sys.executable, folder)
    _install(code, lock, "--python", folder)


def _install(code: Path, lock: Lock, *where: str | Path) -> None:
    wanted = ("--requirements", f"./{lock.file}", *lock.added)
    # As a constraint, a commit would conflict with the branch that the file names.
    versions, commits = pin_lines(lock.pins), from_git(lock.pins).values()
    uv(code, "pip", "install", *where, *wanted, constraints=versions, overrides=commits, excludes=lock.left_out)
