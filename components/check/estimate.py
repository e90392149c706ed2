"""How long a step would take on a machine that is not at hand: a roofline for its devices, a count for its input."""

import math
from dataclasses import dataclass

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.verdict import StepCost, Verdict
from tpuline.job.problem import Problem
from tpuline.job.schema import Job
from tpuline.models.tasks import task_of
from tpuline.trainer.input.advice import STARVED_SHARE, input_advice

EFFICIENCY = 0.4
"""The share of a device's peak arithmetic and bandwidth that a step is taken to reach."""
PRODUCT_SECONDS = {"CPU": 2e-6, "GPU": 10e-6, "TPU": 2e-6}
"""The fixed cost of a matrix product with the small operations around it."""
STEP_SECONDS = {"CPU": 50e-6, "GPU": 100e-6, "TPU": 200e-6}
LINK_BYTES_A_SECOND = 50e9
KEPT_BYTES_A_CORE = 2**29
"""Of decoded examples. Google's machines have about two gigabytes for each core, or more."""
NOTABLE_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Machine:
    """Speeds and memory are for one replica; prices are for an hour of the whole."""

    name: str
    kind: str
    flops: dict[str, float]
    """Peak operations a second, by the job's precision."""
    bandwidth: float
    memory_bytes: float
    usd: float | None
    spot_usd: float | None
    replicas: int = 1
    cores: int = 4
    """Of one host."""
    hosts: int = 1


def machine_of(name: str, zone: str | None = None) -> Machine:
    kind = accelerator(name)
    zone, share = zone or kind.zones[0], kind.chips / kind.replicas
    flops = dict.fromkeys(("float32", "bfloat16", "highest"), kind.flops * share)
    if not kind.machine:  # A TPU multiplies in bfloat16 at any precision: for `highest`, in six passes.
        flops["highest"] /= 6
    elif gpu := kind.machine.gpu:
        flops["float32"] = flops["highest"] = gpu.float32_teraflops * 1e12
    prices = kind.hourly(zone, spot=False), kind.hourly(zone, spot=True)
    shape = kind.replicas, kind.host_cores, kind.hosts
    return Machine(name, kind.device, flops, kind.bandwidth * share, kind.usable_bytes, *prices, *shape)


def estimate_step(work: StepCost, replicas: int, machine: Machine, precision: str) -> float:
    """`work` is that of one among so many `replicas`. The machine's own replicas share the same batch."""
    share = replicas / machine.replicas
    arithmetic = work.flops * share / machine.flops[precision]
    traffic = (work.product_bytes * share + 2 * work.state_bytes) / machine.bandwidth
    exchange = work.state_bytes / LINK_BYTES_A_SECOND if machine.replicas > 1 else 0
    fixed = STEP_SECONDS[machine.kind] + work.products * PRODUCT_SECONDS[machine.kind]
    return max(arithmetic, traffic) / EFFICIENCY + exchange + fixed


def estimate_input(job: Job, manifest: Manifest, verdict: Verdict, machine: Machine) -> float:
    """The seconds to read a batch, on average over the run. What fits in memory is read once."""
    if not (cost := verdict.input):
        return 0
    hosts = machine.hosts if job.engine == "jax" else 1
    share = min(1, _examples(manifest, verdict) / (job.batch_size * _steps(job, manifest, verdict)))
    each = (cost.serial + cost.parallel / machine.cores) / hosts
    return job.batch_size * each * (share if _is_kept(manifest, verdict, machine.cores * hosts) else 1)


def starvation(job: Job, manifest: Manifest, verdict: Verdict) -> list[Problem]:
    """A warning, if the job's own type would wait long for data."""
    if not (verdict.work and verdict.input) or verdict.device == "CPU":
        return []
    machine = machine_of(job.rented.type)
    computing = estimate_step(verdict.work, machine.replicas, machine, job.train.precision)
    reading = estimate_input(job, manifest, verdict, machine)
    if reading - computing < max(STARVED_SHARE * reading, NOTABLE_WAIT_SECONDS / _steps(job, manifest, verdict)):
        return []
    why = (
        f"By an estimate, {machine.name} would wait for data {1 - computing / reading:.0%} of the time: a batch takes "
        f"its host {1000 * reading:.3g} ms to read, and its chips {1000 * computing:.3g} ms to train on."
    )
    return [Problem(where="the input", why=why, fix=input_advice(manifest, _is_kept(manifest, verdict, machine.cores)))]


def _examples(manifest: Manifest, verdict: Verdict) -> float:
    assert verdict.input
    return manifest.examples["train"] * verdict.input.examples_a_row


def _steps(job: Job, manifest: Manifest, verdict: Verdict) -> int:
    return job.train.length(math.ceil(_examples(manifest, verdict) / job.batch_size))


def _is_kept(manifest: Manifest, verdict: Verdict, cores: int) -> bool:
    return _examples(manifest, verdict) * task_of(manifest).spec.sent_bytes <= KEPT_BYTES_A_CORE * cores
