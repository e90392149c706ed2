"""Starts the TPU compiler's process, where this machine has one."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

from tpuline.components.check.child import Child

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
    program: bytes = b""
    """An HloModuleProto, with the layouts that the compiler chose."""
    error: str | None = None


def compiler_name() -> str | None:
    return f"libtpu {version('libtpu')}" if find_spec("libtpu") and find_spec("jax") else None


def start_compiler() -> AbstractContextManager[Child | None]:
    """Ask it with a generation and an HloModuleProto; it answers with a Compilation."""
    return Child.spawn("tpuline.components.check.libtpu:compile_for", ENVIRONMENT) if compiler_name() else nullcontext()
