"""Asks the TPU's compiler for a step's memory or, where that gives no answer, estimates it with the CPU's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec

from tpuline.cloud.catalog.accelerators import Accelerator
from tpuline.components.check.child import Child, Crash
from tpuline.components.check.memory.compilation import Compilation
from tpuline.job.errors import TpulineError

MEASURE = "tpuline.components.check.memory.xla.measure:measure"
DESCRIBED = "tpuline.components.check.memory.xla.devices:described"
STAND_INS = "tpuline.components.check.memory.xla.devices:stand_ins"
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


def compiler_name(tpu: Accelerator) -> str | None:
    """Of the one that can give its word for this type, if it is installed."""
    return f"libtpu {version('libtpu')}" if find_spec("libtpu") and not tpu.machine else None


class Compiler:
    """The compilers of one check. They share a process and all its code, and differ in their devices."""

    def __init__(self, process: Child, name: str | None) -> None:
        self.process = process
        self.name = name
        """Of the TPU's compiler, for as long as it answers."""
        self.failures: dict[str, str] = {}
        """The last words of each that gave no answer."""
        self._estimates: dict[bytes | str, Compilation] = {}

    def compile(self, program: bytes | str, tpu: Accelerator) -> Compilation:
        """`program` is an HloModuleProto or StableHLO. With no answer from either compiler, `needed` is None."""
        if self.name:
            try:
                return self._ask(program, tpu, DESCRIBED)
            except Crash as crash:
                self.failures[self.name], self.name = crash.last_words, None
        if program not in self._estimates:
            self._estimates[program] = self._estimate(program, tpu)
        return replace(self._estimates[program], limit=tpu.usable_bytes, estimated=True)

    def _estimate(self, program: bytes | str, tpu: Accelerator) -> Compilation:
        from tpuline.components.check.memory.tiling import as_on_device

        try:
            compiled = self._ask(program, tpu, STAND_INS)
            if not (said := compiled.error):
                return as_on_device(compiled, tiled=not tpu.machine)
        except Crash as crash:
            said = crash.last_words
        except (LookupError, TypeError) as error:  # The program has a form that is new here.
            said = repr(error)
        self.failures["XLA's compiler for the CPU"] = said
        return Compilation(0, None)

    def _ask(self, program: bytes | str, tpu: Accelerator, source: str) -> Compilation:
        if not self.process.is_alive():
            self.process.close()
            self.process = Child.spawn(MEASURE, ENVIRONMENT)
        self.process.ask(program, tpu, source)
        try:
            return self.process.answer()
        except Crash:
            self.process.close()
            raise


_idle: list[Child] = []


@contextmanager
def open_compiler(tpu: Accelerator) -> Iterator[Compiler]:
    """Its process takes longer to start than a small model takes to compile, so that stays for the next check."""
    compiler = Compiler(_idle.pop() if _idle else Child.spawn(MEASURE, ENVIRONMENT), compiler_name(tpu))
    try:
        yield compiler
    except BaseException as error:
        if not isinstance(error, TpulineError):
            compiler.process.close()  # Its next answer could be to the question that was interrupted.
        raise
    finally:
        _idle.append(compiler.process)
