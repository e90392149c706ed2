"""What a step would take, and a run would cost, on Google's machines: a roofline on stated assumptions."""

from dataclasses import dataclass

from tpuline.cloud.accelerators import GENERATIONS, PRICES_DATED, accelerator
from tpuline.job.verdict import Work

EFFICIENCY = 0.4
"""The share of a device's peak arithmetic and bandwidth that a step is taken to reach."""
PRODUCT_SECONDS = {"CPU": 2e-6, "GPU": 10e-6, "TPU": 2e-6}
"""The fixed cost of a matrix product with the small operations around it."""
STEP_SECONDS = {"CPU": 50e-6, "GPU": 100e-6, "TPU": 200e-6}
LINK_BYTES_A_SECOND = 50e9
STARTUP_SECONDS = 180
"""Billed before the first step: installing and compiling."""

METHOD = (
    f"estimate: not measured. The step's matrix products, each loop counted as often as it runs, at {EFFICIENCY:.0%} "
    "of the device's peak arithmetic or bandwidth, whichever is slower; plus a fixed time for each product and each "
    "step, and the exchange of gradients. Reading the data and validating are left out. It may be wrong severalfold.",
    f"Costs use list prices of {PRICES_DATED}, and add {STARTUP_SECONDS // 60} minutes of start-up. "
    "Where no spot price is known, the price on demand stands as its ceiling.",
)


@dataclass(frozen=True)
class Machine:
    """Speeds and memory are for one replica; prices are for an hour of the whole."""

    name: str
    kind: str
    flops: dict[str, float]
    """Peak operations a second, by the job's precision."""
    bandwidth: float
    memory_bytes: float
    usd: float
    spot_usd: float
    replicas: int = 1


def _flops(float32: float, bfloat16: float) -> dict[str, float]:
    return {"float32": float32 * 1e12, "bfloat16": bfloat16 * 1e12}


# TensorFlow multiplies float32 as TF32 on the L4 and the A100. The others have no bfloat16 units.
VIRTUAL_MACHINES = (
    Machine("n2-standard-4 (CPU)", "CPU", _flops(0.36, 0.36), 20e9, 16e9, 0.194, 0.194),
    Machine("n1-standard-4 (T4 GPU)", "GPU", _flops(8.1, 8.1), 320e9, 16e9, 0.54, 0.28),
    Machine("g2-standard-4 (L4 GPU)", "GPU", _flops(60, 121), 300e9, 24e9, 0.71, 0.42),
    Machine("a2-highgpu-1g (A100 GPU)", "GPU", _flops(156, 312), 1555e9, 40e9, 3.67, 2.12),
)
SMALLEST_TPUS = tuple(f"{family.prefix}-{family.sizes[0]}" for family in GENERATIONS)


def tpu_machine(name: str, zone: str | None = None) -> Machine:
    tpu = accelerator(name)
    zone, share = zone or tpu.zones[0], tpu.chips / tpu.replicas
    # A TPU multiplies in bfloat16 at either precision.
    flops = dict.fromkeys(("float32", "bfloat16"), tpu.flops * share)
    prices = tpu.hourly(zone, spot=False), tpu.hourly(zone, spot=True)
    return Machine(name, "TPU", flops, tpu.bandwidth * share, tpu.hbm_bytes, *prices, tpu.replicas)


def step_seconds(work: Work, replicas: int, machine: Machine, precision: str) -> float:
    """`work` is that of one among so many `replicas`. The machine's own replicas share the same batch."""
    share = replicas / machine.replicas
    arithmetic = work.flops * share / machine.flops[precision]
    traffic = (work.product_bytes * share + 2 * work.state_bytes) / machine.bandwidth
    exchange = work.state_bytes / LINK_BYTES_A_SECOND if machine.replicas > 1 else 0
    fixed = STEP_SECONDS[machine.kind] + work.products * PRODUCT_SECONDS[machine.kind]
    return max(arithmetic, traffic) / EFFICIENCY + exchange + fixed
