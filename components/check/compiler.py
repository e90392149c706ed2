"""Starts the TPU compiler's process, where this machine has one, and finds the largest batch that it takes."""

import math
from collections.abc import Callable, Iterator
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
MOST_GROWTH = 64
PATIENCE = 4
"""Misses in a row before the steps down begin to double."""

Probe = tuple[bool, float | None]
"""Whether a size compiles, and the share of memory that it takes, where that is known."""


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

    @property
    def too_large(self) -> bool:
        return self.needed is not None and (bool(self.error) or self.needed > self.limit)

    @property
    def fits(self) -> bool:
        return not (self.error or self.too_large)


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


def largest_size(probe: Callable[[int], Probe], start: int) -> int:
    """A size that compiles while the next does not; 0 if 1 does not.

    Memory is near to linear in the batch, so a line through the probes aims well. A miss can take a thousandth of the
    time of a whole compilation, so the search comes down from above. Padding puts plateaus in the line: those it
    crosses by ever longer steps.
    """
    low, high = 0, None
    shares: dict[int, float | None] = {0: 0.0}
    size, hits, misses = start, 0, 0
    while True:
        fits, shares[size] = probe(size)
        low, high, hits, misses = (size, high, hits + 1, 0) if fits else (low, size, 0, misses + 1)
        if high == low + 1:
            return low
        below = min(shares[low] or 0.0, 1.0)
        if high is None:
            size = round(low * min(max(1.1 / max(below, 1e-9), 1.25**hits), MOST_GROWTH)) + 1
            continue
        above, middle = shares[high] or 0.0, (low + high) // 2
        size = low + math.ceil((high - low) * (1 - below) / (above - below)) if above > 1 else middle
        if hits > 1:
            size = max(size, middle)
        elif misses:
            size = min(size, max(high - 2 ** max(misses - PATIENCE, 0), middle))
        size = min(max(size, low + 1), high - 1)
