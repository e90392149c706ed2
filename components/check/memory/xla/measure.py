"""Compiles a step and reads its memory. Whatever else goes wrong is a Crash, and no verdict on the model."""

import pkgutil

import jax

from tpuline.cloud.catalog.accelerators import Accelerator
from tpuline.components.check.child import Crash
from tpuline.components.check.memory.compilation import Compilation
from tpuline.components.check.memory.xla.module import as_stablehlo, device_count, lowered_for
from tpuline.components.shortage import bytes_wanted

REFUSALS = ("INVALID_ARGUMENT", "UNIMPLEMENTED")


def measure(program: bytes | str, tpu: Accelerator, source: str) -> Compilation:
    """`source` names the function that gives the devices, as "module:function"."""
    try:
        return _measure(as_stablehlo(program), tpu, source)
    except Exception as error:
        raise Crash(f"{type(error).__name__}: {error}".partition("\n")[0]) from None


def _measure(text: str, tpu: Accelerator, source: str) -> Compilation:
    target = pkgutil.resolve_name(source)(tpu, device_count(text))
    lowered = lowered_for(text, target.devices)
    try:
        compiled = lowered.compile(target.options or None)
    except jax.errors.JaxRuntimeError as error:
        return objection(error, target.limit)
    stats = compiled.memory_analysis()
    results = stats.output_size_in_bytes - stats.alias_size_in_bytes
    return Compilation(
        target.limit,
        # The peak is what a TPU's compiler holds against the limit. The sum can pass that, and still fit.
        needed=stats.peak_memory_in_bytes,
        temporary=stats.temp_size_in_bytes,
        allotted=stats.argument_size_in_bytes + results + stats.temp_size_in_bytes,
        program=compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto(),
    )


def objection(error: Exception, limit: int) -> Compilation:
    """Raises again an error that says neither that the step is too large nor that it is invalid."""
    wanted = bytes_wanted(str(error), limit)
    if not (wanted or str(error).startswith(REFUSALS)):
        raise error
    return Compilation(limit, wanted, error=str(error))
