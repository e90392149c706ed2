"""The devices that a step is compiled for: a TPU's, described by libtpu, or this machine's CPU in their place."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.experimental import topologies
from jax.extend.backend import clear_backends

from tpuline.cloud.catalog.accelerators import ACCELERATORS, Accelerator

CPU_HABITS = (
    "while-loop-invariant-code-motion",  # Gathers all frozen weights before the loop.
    "cse_barrier_expander",  # Undoes remat.
    "cpu-all-reduce-combiner",  # Holds all whole gradients for one exchange.
    "change-op-data-type",  # Widens a product's operands to 32 bits.
    "tree_reduction_rewriter",  # Stores what is only summed.
)
"""Passes that buy a CPU speed with memory."""
AS_FOR_A_TPU = {
    "xla_disable_hlo_passes": ",".join(CPU_HABITS),
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Which of a library's kernels are used depends on the processor, and the estimate must not.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # The machine code never runs.
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
}


@dataclass(frozen=True)
class Target:
    devices: Sequence[jax.Device]
    limit: int
    """The bytes that a program may use on each."""
    options: dict[str, Any] = field(default_factory=dict)


@functools.cache
def described(tpu: Accelerator, count: int) -> Target:
    """The first devices of the smallest slice that has so many, and four chips or more."""
    family = (each for each in ACCELERATORS.values() if each.generation == tpu.generation)
    name, options = topology_of(next(each for each in family if each.replicas >= count and each.chips >= 4))
    devices = topologies.get_topology_desc(name, "tpu", **options).devices
    return Target(devices[:count], devices[0].device_memory_bytes_limit)


def topology_of(tpu: Accelerator) -> tuple[str, dict[str, Any]]:
    """v4 and v5p join a chip's two cores into one device."""
    options: dict[str, Any] = {"chip_config_name": "megacore"} if tpu.generation in ("v4", "v5p") else {}
    if tpu.hosts == 1:  # Left alone, a host has 2 x 2 chips.
        options["chips_per_host_bounds"] = (*tpu.topology, 1)[:3]
    return f"{tpu.generation}:{'x'.join(map(str, tpu.topology))}", options


def stand_ins(tpu: Accelerator, count: int) -> Target:
    if jax.device_count() < count:
        clear_backends()
        jax.config.update("jax_num_cpu_devices", count)
    return Target(jax.devices()[:count], tpu.usable_bytes, AS_FOR_A_TPU)
