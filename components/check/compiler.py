"""Starts the TPU compiler's process, where this machine has one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

from tpuline.components.check.child import Child, Crash
from tpuline.job.errors import TpulineError

ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    # libtpu wants to be told what machine it is on. The topology that it compiles for is named later.
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_LOG_DIR": "disabled",
    # Its lock file guards a real chip, and would let only one check run at a time.
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


@dataclass(frozen=True)
class Compilation:
    """Bytes are for one core. A program that failed with `needed` known was too large."""

    limit: int
    needed: int | None
    temporary: int | None = None
    allotted: int = 0
    """Arguments, results and temporaries together, as if none shared memory with another."""
    program: bytes = b""
    """An HloModuleProto, with the layouts that the compiler chose."""
    error: str | None = None


def compiler_name() -> str | None:
    return f"libtpu {version('libtpu')}" if find_spec("libtpu") and find_spec("jax") else None


_idle: list[Child] = []


@contextmanager
def open_compiler() -> Iterator[Child | None]:
    """Ask it with a generation and an HloModuleProto; it answers with a Compilation.

    It takes longer to start than a small model takes to compile, so it stays for the next check.
    """
    if not compiler_name():
        yield None
        return
    if _idle and not _idle[-1].is_alive():
        _idle.pop().close()
    compiler = _idle.pop() if _idle else Child.spawn("tpuline.components.check.libtpu:compile_for", ENVIRONMENT)
    try:
        yield compiler
    except BaseException as error:
        if isinstance(error, Crash) or not isinstance(error, TpulineError):
            compiler.close()  # Its next answer could be to the question that was interrupted.
        else:
            _idle.append(compiler)
        raise
    _idle.append(compiler)
