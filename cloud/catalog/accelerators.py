"""What can be rented, TPUs above all: each type's shape, its zones and its price."""

from dataclasses import dataclass, field, replace

from tpuline.cloud.catalog.machine_types import CORE_GB_PER_SECOND, CORE_TERAFLOPS, MACHINE_TYPES, MachineType
from tpuline.cloud.catalog.regions import PRICES, ZONE, known_zones, machine_price, region_of
from tpuline.job.errors import BadInput, suggest
from tpuline.job.tpu import Api, Budget, Tpu

PRICES_DATED = "2026-10"
MACHINE_ZONE = "us-central1-a"
TOO_OLD = ("v2", "v3")
"""JAX compiles for them, but is no longer tested on them."""
NEED_JAX = ("v6e", "tpu7x")


@dataclass(frozen=True)
class Instance:
    """How Compute Engine is asked for a type."""

    machine_type: str
    image: str
    disk_type: str = "pd-balanced"


@dataclass(frozen=True)
class Generation:
    """Figures are for one chip. A machine with no accelerator counts as one."""

    name: str
    prefix: str
    sizes: tuple[int, ...]
    per_chip: int
    """What the number in a type's name counts: 2 for cores, 1 for chips."""
    replicas: int
    hbm_gib: float
    teraflops: float
    gb_per_second: int
    runtime: str
    """Empty where the TPU API lacks it."""
    zones: tuple[str, ...]
    usd: float = 0
    """A machine's prices are those of its type."""
    spot_usd: float | None = None
    """Spot prices float. With no recent report of one, the on-demand price stands as its ceiling."""
    regional_usd: dict[str, float] = field(default_factory=dict)
    pod_usd: float | None = None
    pod_zones: tuple[str, ...] | None = None
    axes: int = 2
    """Of the grid that its chips form."""
    reserved_gib: float = 0.25
    """Of each replica's memory, what the runtime keeps for itself."""
    host_cores: int = 24
    """The hosts' virtual CPUs."""
    flex_usd: float | None = None
    flex_zones: tuple[str, ...] = ()
    """Those that Google lists."""
    instance: Instance | None = None
    """Its machine type has {} for the number of chips."""


BASE_IMAGE = "tpu-ubuntu2204-base"
IMAGES = "projects/ubuntu-os-accelerator-images/global/images/family"
TPU_IMAGE = f"{IMAGES}/ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
GPU_IMAGE = f"{IMAGES}/ubuntu-accelerator-2404-amd64-with-nvidia-580"
CPU_IMAGE = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64"
CORES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)
CHIPS = (1, 4, 8, 16, 32, 64, 128, 256)

# fmt: off
GENERATIONS = (
    Generation(
        "v2", "v2", (8, 32, 128, 256, 512), 2, 2, 16, 45, 700, BASE_IMAGE,
        ("us-central1-b", "us-central1-c", "europe-west4-a", "asia-east1-c"),
        usd=1.31, pod_usd=1.50, pod_zones=("us-central1-a", "europe-west4-a"), reserved_gib=0.52,
    ),
    Generation(
        "v3", "v3", (8, *CORES[2:]), 2, 2, 32, 123, 900, BASE_IMAGE,
        ("us-central1-a", "us-central1-b", "europe-west4-a"),
        usd=2.20, pod_usd=2.00, pod_zones=("europe-west4-a",), reserved_gib=0.52,
    ),
    Generation(
        "v4", "v4", CORES, 2, 1, 32, 275, 1200, BASE_IMAGE, ("us-central2-b",),
        usd=3.22, axes=3, host_cores=60, reserved_gib=1.25,
    ),
    Generation(
        "v5e", "v5litepod", CHIPS, 1, 1, 16, 197, 859, "v2-alpha-tpuv5-lite",
        ("us-west4-a", "us-central1-a", "us-south1-a", "us-west1-c", "europe-west4-b"),
        usd=1.20, spot_usd=0.61, regional_usd={"europe-west4": 1.56, "us-south1": 1.416},
        flex_usd=0.60, flex_zones=("us-west4-a",),
    ),
    Generation(
        "v5p", "v5p", CORES, 2, 1, 95, 459, 2765, "v2-alpha-tpuv5",
        ("us-east5-a", "us-central1-a", "europe-west4-b"),
        usd=4.20, axes=3, host_cores=52, regional_usd={"europe-west4": 4.2525}, reserved_gib=0,
        flex_usd=2.10, flex_zones=("us-east5-a",), instance=Instance("ct5p-hightpu-{}t", TPU_IMAGE),
    ),
    Generation(
        "v6e", "v6e", CHIPS, 1, 1, 32, 918, 1638, "v2-alpha-tpuv6e",
        ("us-east1-d", "us-east5-a", "us-east5-b", "us-central1-b", "europe-west4-a", "asia-northeast1-b",
         "southamerica-west1-a", "us-south1-ai1b"),  # A project must first turn AI zones on, so that one is last.
        usd=2.70, spot_usd=1.78, regional_usd={"europe-west4": 2.97, "asia-northeast1": 3.24}, host_cores=44,
        flex_usd=1.35, flex_zones=("us-east5-a", "asia-northeast1-b", "us-south1-ai1b"), reserved_gib=0.75,
        instance=Instance("ct6e-standard-{}t", TPU_IMAGE, "hyperdisk-balanced"),
    ),
    Generation(
        "tpu7x", "tpu7x", CORES, 2, 2, 192, 2307, 7380, "", ("us-central1-c",),
        usd=12.00, spot_usd=4.3325, axes=3, host_cores=56, flex_usd=6.00, flex_zones=("us-central1-c",),
        reserved_gib=1.25,
        instance=Instance("tpu7x-standard-{}t", f"{IMAGES}/ubuntu-accel-2404-amd64-tpu-tpu7x", "hyperdisk-balanced"),
    ),
)
# fmt: on


@dataclass(frozen=True)
class Accelerator:
    name: str
    generation: str
    """v2, v3, v4, v5e, v5p, v6e or tpu7x; or a machine's series."""
    chips: int
    replicas: int
    hosts: int
    hbm_bytes: int
    """For each replica."""
    flops: float
    """bfloat16 operations a second, for each chip."""
    bandwidth: float
    """Bytes a second to memory, for each chip."""
    zones: tuple[str, ...]
    runtime: str
    _family: Generation = field(repr=False, compare=False)
    machine: MachineType | None = field(default=None, repr=False, compare=False)
    """None for a TPU."""

    @property
    def device(self) -> str:
        return "TPU" if not self.machine else "GPU" if self.machine.gpu else "CPU"

    @property
    def usable_bytes(self) -> int:
        """What a program may take of `hbm_bytes`."""
        return self.hbm_bytes - int(self._family.reserved_gib * 2**30)

    @property
    def instance(self) -> Instance | None:
        """None where Compute Engine has no single machine of this type."""
        if (instance := self._family.instance) and self.hosts == 1:
            return replace(instance, machine_type=instance.machine_type.format(self.chips))
        return None

    @property
    def rentable(self) -> bool:
        return bool(self.runtime or self.instance)

    @property
    def flex_zones(self) -> tuple[str, ...]:
        return self._family.flex_zones

    @property
    def topology(self) -> tuple[int, ...]:
        """Chips along each axis: as near to a square, or a cube, as powers of two allow."""
        axes, doublings = self._family.axes, self.chips.bit_length() - 1
        return (2, 2, 1)[:axes] if self.chips == 4 else tuple(2 ** ((doublings + axis) // axes) for axis in range(axes))

    @property
    def host_cores(self) -> int:
        return self._family.host_cores * self.chips // self.hosts

    def may_be_in(self, zone: str) -> bool:
        """Where a machine's zones are not known, Google has the say."""
        if not self.machine:
            return zone in self.zones
        known = known_zones(self.name, region_of(zone))
        return zone in known if known else bool(ZONE.fullmatch(zone))

    def hourly(self, zone: str, spot: bool, flex: bool = False) -> float | None:
        """Dollars an hour for the whole slice, where they are known."""
        if self.machine:
            return machine_price(self.name, zone, spot)
        family = self._family
        base = family.pod_usd if self.hosts > 1 and family.pod_usd else family.usd
        usd = family.regional_usd.get(region_of(zone), base)
        lower = family.spot_usd if spot else family.flex_usd if flex else None
        return self.chips * (usd * lower / base if lower else usd)


def _slice(family: Generation, size: int) -> Accelerator:
    chips = size // family.per_chip
    hosts = 1 if size <= 8 else chips // 4
    return Accelerator(
        name=f"{family.prefix}-{size}",
        generation=family.name,
        chips=chips,
        replicas=chips * family.replicas,
        hosts=hosts,
        hbm_bytes=int(family.hbm_gib * 2**30) // family.replicas,
        flops=family.teraflops * 1e12,
        bandwidth=family.gb_per_second * 1e9,
        zones=family.pod_zones if hosts > 1 and family.pod_zones else family.zones,
        runtime=family.runtime,
        _family=family,
    )


def _machine(machine: MachineType) -> Accelerator:
    gpu, chips = machine.gpu, machine.gpus or 1
    family = Generation(
        name=machine.series,
        prefix=machine.series,
        sizes=(chips,),
        per_chip=1,
        replicas=1,
        hbm_gib=gpu.gb * 1e9 / 2**30 if gpu else machine.memory_gib,
        teraflops=gpu.teraflops if gpu else CORE_TERAFLOPS * machine.cores,
        gb_per_second=gpu.gb_per_second if gpu else CORE_GB_PER_SECOND * machine.cores,
        runtime="",
        zones=(MACHINE_ZONE,),
        reserved_gib=0,
        host_cores=machine.cores // chips,
        flex_zones=(MACHINE_ZONE,) if gpu else (),
        instance=Instance(machine.name.partition("+")[0], GPU_IMAGE if gpu else CPU_IMAGE),
    )
    return replace(_slice(family, chips), name=machine.name, machine=machine)


ACCELERATORS = {f"{family.prefix}-{size}": _slice(family, size) for family in GENERATIONS for size in family.sizes}
MACHINES = {name: _machine(machine) for name, machine in MACHINE_TYPES.items()}
ZONES = sorted({zone for known in ACCELERATORS.values() for zone in known.zones})
"""Those with TPUs."""


def accelerator(name: str) -> Accelerator:
    return MACHINES.get(name) or tpu_type(name)


def on_offer(engine: str) -> list[Accelerator]:
    """The types that are worth proposing for a job on this engine, the cheapest first."""
    passed_over = (*TOO_OLD, *(NEED_JAX if engine != "jax" else ()))
    types = (each for each in (*MACHINES.values(), *ACCELERATORS.values()) if each.generation not in passed_over)
    prices = {each: usd for each in types if each.rentable and (usd := each.hourly(each.zones[0], spot=False))}
    return sorted(prices, key=prices.__getitem__)


def alternatives(own: Accelerator, engine: str) -> list[Accelerator]:
    """Those with the same kind of device that any job can rent."""
    sold = (other for other in on_offer(engine) if not other.machine or other.machine.on_demand)
    return [other for other in sold if other != own and other.device == own.device]


def tpu_type(name: str) -> Accelerator:
    if name in MACHINES:
        raise BadInput(f"tpu.type: {name} is no TPU. In a job, write `machine: {{type: {name}}}` in place of `tpu`.")
    if name not in ACCELERATORS:
        # Google's pages say v5e, and its API says v5litepod.
        nearest = suggest(name.lower().replace("v5e", "v5litepod"), ACCELERATORS)
        raise BadInput(f"tpu.type: there is no TPU type '{name}'. {nearest}")
    return ACCELERATORS[name]


def machine_type(name: str) -> Accelerator:
    tpus = {known.instance.machine_type: known.name for known in ACCELERATORS.values() if known.instance}
    if name in ACCELERATORS or name in tpus:
        raise BadInput(f"machine.type: {name} is a TPU. Write `tpu: {{type: {tpus.get(name, name)}}}` in its place.")
    if name not in MACHINES:
        raise BadInput(f"machine.type: tpuline knows no machine type '{name}'. {suggest(name, MACHINES)}")
    return MACHINES[name]


def api_of(tpu: Tpu) -> Api:
    return tpu.api or ("tpu" if accelerator(tpu.type).runtime else "compute")


def check_tpu(tpu: Tpu) -> None:
    offered = tpu_type(tpu.type) if tpu.section == "tpu" else machine_type(tpu.type)
    for zone in tpu.zones:
        if not offered.may_be_in(zone):
            choices = known_zones(tpu.type, region_of(zone)) or offered.zones
            fix = f"Choose {'a zone such as' if offered.machine else 'from:'} {', '.join(choices)}."
            raise BadInput(f"{tpu.section}.zones: '{zone}' does not offer {tpu.type}. {fix}")
    if not offered.rentable:
        raise BadInput(
            f"tpu.type: {tpu.type} has {offered.hosts} hosts. The TPU API has no TPU7x, and Compute Engine makes such "
            "a slice only as a managed instance group, which tpuline does not rent: on spot or reserved capacity it "
            "takes no time limit. Choose tpu7x-8, or a slice of v6e or v5p."
        )
    (_check_on_compute if api_of(tpu) == "compute" else _check_on_tpu_api)(tpu, offered)
    if tpu.flex and not offered.flex_zones:
        raise BadInput(
            f"{tpu.section}.flex: Flex-start is for GPUs, and for TPUs from v5e on, not for {tpu.type}. Use `spot`."
        )


def _check_on_tpu_api(tpu: Tpu, offered: Accelerator) -> None:
    if not offered.runtime:
        raise BadInput(f"tpu.api: the TPU API has no {tpu.type}. Set it to compute, or leave it out.")
    if tpu.disk_gb:
        raise BadInput("tpu.disk_gb: the TPU API's disks have one size. Remove it, or set tpu.api to compute.")
    for zone in tpu.zones if tpu.flex and offered.flex_zones else ():
        if zone not in offered.flex_zones:
            choices = ", ".join(offered.flex_zones)
            raise BadInput(f"tpu.zones: '{zone}' has no Flex-start for {tpu.type}. Choose from: {choices}.")
    if tpu.after == "stop" and offered.hosts > 1:
        raise BadInput(f"tpu.after: {tpu.type} has several hosts, and cannot be stopped. Choose delete or keep.")
    if tpu.after == "stop" and tpu.interruptible:
        raise BadInput(
            "tpu.after: Google does not restart a spot or preemptible node, so it cannot be stopped. "
            "Choose delete or keep, or declare the node on demand."
        )


def _check_on_compute(tpu: Tpu, offered: Accelerator) -> None:
    if not offered.instance:
        choices = ", ".join(name for name, known in ACCELERATORS.items() if known.instance)
        raise BadInput(
            f"tpu.api: through Compute Engine tpuline rents only TPUs of one host, from v5p on: {choices}. "
            f"For {tpu.type}, leave tpu.api out."
        )
    refusals = {
        "preemptible": "Compute Engine sets no time limit on a preemptible machine. Use `spot: true`.",
        "queued": "Compute Engine has no queued resources. To wait for capacity there, use `flex: true`.",
        "node": "a declared node is one of the TPU API. Remove it, and each run rents its own.",
    }
    for key, reason in refusals.items():
        if getattr(tpu, key):
            raise BadInput(f"tpu.{key}: {reason}")
    if offered.machine and not offered.machine.on_demand and (tpu.fall_back or not (tpu.spot or tpu.flex)):
        raise BadInput(f"machine.type: Google sells no {tpu.type} on demand. Set `spot` or `flex`, and no `fall_back`.")


def zones_for(tpu: Tpu) -> list[str]:
    offered = accelerator(tpu.type)
    return list(dict.fromkeys(tpu.zones)) or [(offered.flex_zones if tpu.flex else offered.zones)[0]]


def hourly_price(tpu: Tpu, budget: Budget, zone: str, spot: bool) -> float:
    """What a budget counts: the job's own price, or else the list's."""
    own = budget.spot_hourly_usd if spot else budget.hourly_usd
    if usd := own or accelerator(tpu.type).hourly(zone, spot, tpu.flex) or budget.hourly_usd:
        return usd
    known = f"{tpu.type} in {', '.join(PRICES[tpu.type])}" if tpu.type in PRICES else ", ".join(PRICES)
    raise BadInput(
        f"budget.hourly_usd: no price is known for {tpu.type} in {region_of(zone)}, so the budget could not count it. "
        f"Set this key to Google's price for an hour of the whole machine. Prices are known for {known}."
    )


def dearest_price(tpu: Tpu, budget: Budget) -> float:
    """Over the zones and tiers that a run may come to."""
    tiers = {tpu.interruptible, tpu.interruptible and not tpu.fall_back}
    return max(hourly_price(tpu, budget, zone, spot) for zone in zones_for(tpu) for spot in tiers)


def runtime_of(tpu: Tpu) -> str:
    """A runtime version of the TPU API, or the path of an image. A bare family lies beside the type's own."""
    offered = accelerator(tpu.type)
    if api_of(tpu) == "tpu" or not offered.instance:
        return tpu.runtime or offered.runtime
    image = tpu.runtime or offered.instance.image
    return image if "/" in image else f"{offered.instance.image.rpartition('/')[0]}/{image}"
