"""Resolved requirements, installed on this machine. Each folder is made once and kept."""

import importlib.metadata
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from importlib.util import cache_from_source
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name

from tpuline.cloud.log import log
from tpuline.cloud.storage.bundle import PACKAGE
from tpuline.job.base import digest
from tpuline.job.script import Lock
from tpuline.trainer.cache import cache_folder
from tpuline.trainer.packages.resolve import (
    LIBTPU,
    NODE_PINS,
    TPU_BUILD,
    basis,
    node_pins,
    parse_pins,
    pin_lines,
    resolve,
)
from tpuline.trainer.packages.uv import UvFailed, uv


def model_packages(code: Path, lock: Lock) -> Path:
    """A folder for sys.path, with what a model needs beyond the packages that every node has."""
    return _once(code, lock, lambda folder: _install(code, lock, "--python", sys.executable, "--target", folder))


def node_environment(code: Path, lock: Lock) -> Path:
    """A virtual environment with the very versions that were checked."""

    def fill(folder: Path) -> None:
        uv(code, "venv", "--python", sys.executable, folder)
        _install(code, lock, "--python", folder)

    return _once(code, lock, fill)


def jax_environment() -> Path:
    """The JAX engine's own, since the TPU build of TensorFlow holds an older libtpu."""
    lock = Lock(file=NODE_PINS["jax"], pins=node_pins("jax"))
    return node_environment(PACKAGE / "requirements", lock)


def stand_in_environment(code: Path, lock: Lock) -> Path:
    """The same requirements without their TPU builds. What is installed here, and will do, is linked, not fetched."""
    installed = {canonicalize_name(found.name): found for found in importlib.metadata.distributions()}
    versions: dict[str, str] = {name: found.version for name, found in installed.items()}
    added, left_out = ["tensorflow"] if TPU_BUILD in lock.pins else [], [TPU_BUILD, *LIBTPU]

    def fill(folder: Path) -> None:
        pins = parse_pins(resolve(code, lock.file, added=added, preferred=lock.pins | versions, left_out=left_out))
        uv(code, "venv", "--python", sys.executable, folder)
        for name, version in pins.items():
            if versions.get(name) == version:
                _link(installed[canonicalize_name(name)], folder)
        _install(code, Lock(file=lock.file, pins=pins, added=added, left_out=left_out), "--python", folder)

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


def _install(code: Path, lock: Lock, *where: str | Path) -> None:
    wanted = ("--requirements", f"./{lock.file}", *lock.added)
    uv(code, "pip", "install", *where, *wanted, constraints=pin_lines(lock.pins), excludes=lock.left_out)


def _link(distribution: importlib.metadata.Distribution, environment: Path) -> None:
    """File by file, so that nothing installed or removed later can reach into the original."""
    packages = Path(sysconfig.get_path("platlib", "venv", {"platbase": str(environment)}))
    listed = [str(file) for file in distribution.files or []]
    for file in listed + [cache_from_source(file) for file in listed if file.endswith(".py")]:
        source, target = Path(str(distribution.locate_file(file))), Path(os.path.normpath(packages / file))
        if not source.exists() or target.exists() or not target.is_relative_to(environment):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.parent == environment / "bin":
            # A command's first line names its interpreter.
            target.write_bytes(source.read_bytes().replace(sys.prefix.encode(), bytes(environment), 1))
            target.chmod(0o755)
        else:
            target.symlink_to(source)
