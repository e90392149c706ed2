"""The TPU types: their shape, their zones and their price."""

from dataclasses import dataclass, field

from tpuline.job.errors import BadInput, suggest
from tpuline.job.tpu import Tpu

PRICES_DATED = "2026-10"


@dataclass(frozen=True)
class Generation:
    """Figures are for one chip."""

    name: str
    prefix: str
    sizes: tuple[int, ...]
    per_chip: int
    """What the number in a type's name counts: 2 for cores, 1 for chips."""
    replicas: int
    hbm_gib: int
    teraflops: int
    gb_per_second: int
    runtime: str
    zones: tuple[str, ...]
    usd: float
    spot_usd: float | None = None
    """Spot prices float. With no recent report of one, the on-demand price stands as its ceiling."""
    regional_usd: dict[str, float] = field(default_factory=dict)
    pod_usd: float | None = None
    pod_zones: tuple[str, ...] | None = None


BASE_IMAGE = "tpu-ubuntu2204-base"
CORES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)
CHIPS = (1, 4, 8, 16, 32, 64, 128, 256)

# fmt: off
GENERATIONS = (
    Generation(
        "v2", "v2", (8, 32, 128, 256, 512), 2, 2, 16, 45, 700, BASE_IMAGE,
        ("us-central1-b", "us-central1-c", "europe-west4-a", "asia-east1-c"),
        usd=1.31, pod_usd=1.50, pod_zones=("us-central1-a", "europe-west4-a"),
    ),
    Generation(
        "v3", "v3", (8, *CORES[2:]), 2, 2, 32, 123, 900, BASE_IMAGE,
        ("us-central1-a", "us-central1-b", "europe-west4-a"),
        usd=2.20, pod_usd=2.00, pod_zones=("europe-west4-a",),
    ),
    Generation("v4", "v4", CORES, 2, 1, 32, 275, 1200, BASE_IMAGE, ("us-central2-b",), usd=3.22),
    Generation(
        "v5e", "v5litepod", CHIPS, 1, 1, 16, 197, 859, "v2-alpha-tpuv5-lite",
        ("us-west4-a", "us-central1-a", "us-south1-a", "us-west1-c", "europe-west4-b"),
        usd=1.20, spot_usd=0.61, regional_usd={"europe-west4": 1.56},
    ),
    Generation(
        "v5p", "v5p", CORES, 2, 1, 95, 459, 2765, "v2-alpha-tpuv5",
        ("us-east5-a", "us-central1-a", "europe-west4-b"),
        usd=4.20,
    ),
    Generation(
        "v6e", "v6e", CHIPS, 1, 1, 32, 918, 1638, "v2-alpha-tpuv6e",
        ("us-east1-d", "us-east5-a", "us-east5-b", "us-central1-b", "europe-west4-a", "asia-northeast1-b",
         "southamerica-west1-a"),
        usd=2.70, spot_usd=1.78, regional_usd={"europe-west4": 2.97},
    ),
)
# fmt: on


@dataclass(frozen=True)
class Accelerator:
    name: str
    generation: str
    """v2, v3, v4, v5e, v5p or v6e."""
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

    def hourly(self, zone: str, spot: bool) -> float:
        """Dollars an hour for the whole slice."""
        family = self._family
        base = family.pod_usd if self.hosts > 1 and family.pod_usd else family.usd
        usd = family.regional_usd.get(region_of(zone), base)
        return self.chips * (usd * family.spot_usd / base if spot and family.spot_usd else usd)


def _slice(family: Generation, size: int) -> Accelerator:
    chips = size // family.per_chip
    hosts = 1 if size <= 8 else chips // 4
    return Accelerator(
        name=f"{family.prefix}-{size}",
        generation=family.name,
        chips=chips,
        replicas=chips * family.replicas,
        hosts=hosts,
        hbm_bytes=family.hbm_gib * 2**30 // family.replicas,
        flops=family.teraflops * 1e12,
        bandwidth=family.gb_per_second * 1e9,
        zones=family.pod_zones if hosts > 1 and family.pod_zones else family.zones,
        runtime=family.runtime,
        _family=family,
    )


ACCELERATORS = {f"{family.prefix}-{size}": _slice(family, size) for family in GENERATIONS for size in family.sizes}
ZONES = sorted({zone for known in ACCELERATORS.values() for zone in known.zones})


def accelerator(name: str) -> Accelerator:
    if name not in ACCELERATORS:
        # Google's pages say v5e, and its API says v5litepod.
        nearest = suggest(name.lower().replace("v5e", "v5litepod"), ACCELERATORS)
        raise BadInput(f"tpu.type: there is no TPU type '{name}'. {nearest}")
    return ACCELERATORS[name]


def check_tpu(tpu: Tpu) -> None:
    offered = accelerator(tpu.type)
    for zone in tpu.zones:
        if zone not in offered.zones:
            raise BadInput(f"tpu.zones: '{zone}' does not offer {tpu.type}. Choose from: {', '.join(offered.zones)}.")
    if tpu.after == "stop" and offered.hosts > 1:
        raise BadInput(f"tpu.after: {tpu.type} has several hosts, and cannot be stopped. Choose delete or keep.")


def zones_for(tpu: Tpu) -> list[str]:
    return list(dict.fromkeys(tpu.zones)) or [accelerator(tpu.type).zones[0]]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]
