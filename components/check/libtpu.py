"""The real TPU compiler, with no TPU. It runs in a process of its own."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client
from jax._src.lib.mlir import ir
from jax.experimental import topologies

from tpuline.cloud.accelerators import Accelerator
from tpuline.components.check.compiler import Compilation

# One replica's program is the same on any size of slice. v4 and v5p join a chip's two cores into one replica.
TOPOLOGIES = {
    "v2": ("v2:2x2", "default"),
    "v3": ("v3:2x2", "default"),
    "v4": ("v4:2x2x1", "megacore"),
    "v5e": ("v5e:2x2", "default"),
    "v5p": ("v5p:2x2x1", "megacore"),
    "v6e": ("v6e:2x2", "default"),
}
UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def compile_for(generation: str, hlo: bytes) -> Compilation:
    device = _device(generation)
    options = compiler.get_compile_options(1, 1, np.array([[device.id]]))

    def executable() -> Any:
        with mlir.make_ir_context():
            module = ir.Module.parse(_jax.mlir.hlo_to_stablehlo(hlo))
            _erase_copies(module)
            return device.client.compile(module, xla_client.DeviceList((device,)), options)

    return measure(executable, device.device_memory_bytes_limit)


def measure(compile_it: Callable[[], Any], limit: int) -> Compilation:
    try:
        executable = compile_it()
    except _jax.JaxRuntimeError as error:
        return Compilation(limit, _bytes_wanted(str(error)), error=str(error))
    stats = executable.get_compiled_memory_stats()
    kept = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
    allotted = kept + stats.temp_size_in_bytes
    program = executable.hlo_modules()[0].as_serialized_hlo_module_proto()
    # The peak is what the compiler holds against the limit. The sum of the other figures can pass that, and still fit.
    return Compilation(limit, stats.peak_memory_in_bytes, stats.temp_size_in_bytes, allotted, program)


@functools.cache
def described_slice(tpu: Accelerator) -> tuple[list[_jax.Device], int]:
    """Devices that can be compiled for, and the bytes that each has."""
    options: dict[str, Any] = {"chip_config_name": "megacore"} if tpu.generation in ("v4", "v5p") else {}
    if tpu.hosts == 1:  # Left alone, a host has 2 x 2 chips.
        options["chips_per_host_bounds"] = (*tpu.topology, 1)[:3]
    name = f"{tpu.generation}:{'x'.join(map(str, tpu.topology))}"
    devices = topologies.get_topology_desc(name, "tpu", **options).devices
    return devices, devices[0].device_memory_bytes_limit


@functools.cache
def _device(generation: str) -> _jax.Device:
    name, chips = TOPOLOGIES[generation]
    return topologies.get_topology_desc(name, "tpu", chip_config_name=chips).devices[0]


def _erase_copies(module: ir.Module) -> None:
    """TensorFlow leaves identity copies behind, which libtpu refuses."""
    copies = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "mhlo.copy":
            copies.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for op in copies:
        op.result.replace_all_uses_with(op.operands[0])
        op.erase()


def _bytes_wanted(error: str) -> int | None:
    """The compiler words a lack of memory in two ways: for the whole program, and for one tensor that is too large."""
    if found := re.search(r"\(([\d.]+)([BKMGT])\) exceeds available HBM", error):
        return round(float(found[1]) * UNITS[found[2]])
    found = re.search(r"Allocation \(size=(\d+)\) would exceed memory.*space=hbm", error, re.DOTALL)
    return int(found[1]) if found else None
