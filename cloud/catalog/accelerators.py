"""What can be rented, TPUs above all: each type's shape, its zones and its price."""

from dataclasses import dataclass, field, replace

from tpuline.cloud.catalog.machine_types import CORE_GB_PER_SECOND, CORE_TERAFLOPS, MACHINE_TYPES, MachineType
from tpuline.cloud.catalog.regions import ZONE, known_zones, machine_price, region_of
from tpuline.job.errors import BadInput, suggest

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
        raise BadInput(f"tpu.type: {name} is not a TPU. In a job, write `machine: {{type: {name}}}` instead of `tpu`.")
    if name not in ACCELERATORS:
        # Google's pages say v5e, and its API says v5litepod.
        nearest = suggest(name.lower().replace("v5e", "v5litepod"), ACCELERATORS)
        raise BadInput(f"tpu.type: there is no TPU type '{name}'. {nearest}")
    return ACCELERATORS[name]
