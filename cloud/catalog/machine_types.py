"""Compute Engine's GPU and CPU machine types."""

from dataclasses import dataclass

CORE_TERAFLOPS = 0.09
CORE_GB_PER_SECOND = 5


@dataclass(frozen=True)
class Gpu:
    name: str
    gb: int
    teraflops: float
    """In bfloat16, where it has such units."""
    float32_teraflops: float
    """TensorFlow and JAX multiply float32 as TF32 where they can."""
    gb_per_second: int
    quota: str
    attachment: str | None = None
    """Its accelerator type, where the machine type does not include it."""


T4 = Gpu("T4", 16, 8.1, 8.1, 320, "NVIDIA_T4_GPUS", "nvidia-tesla-t4")
L4 = Gpu("L4", 24, 121, 60, 300, "NVIDIA_L4_GPUS")
A100 = Gpu("A100", 40, 312, 156, 1555, "NVIDIA_A100_GPUS")
A100_80 = Gpu("A100 80 GB", 80, 312, 156, 2039, "NVIDIA_A100_80GB_GPUS")
H100 = Gpu("H100", 80, 989, 494, 3350, "GPUS_PER_GPU_FAMILY")


@dataclass(frozen=True)
class MachineType:
    name: str
    cores: int
    memory_gib: float
    gpu: Gpu | None = None
    gpus: int = 0
    on_demand: bool = True
    """Whether it is sold that way at all."""

    @property
    def series(self) -> str:
        return self.name.partition("-")[0]

    @property
    def quota(self) -> tuple[str, int]:
        """The regional quota that it is most likely to lack, and how much of that it takes."""
        if self.gpu:
            return self.gpu.quota, self.gpus
        return ("CPUS" if self.series in ("e2", "n1") else f"{self.series.upper()}_CPUS"), self.cores


def _series(name: str, sizes: tuple[int, ...], **gib: float) -> list[MachineType]:
    """`gib` is the memory for each core, by shape."""
    return [
        MachineType(f"{name}-{shape}-{cores}", cores, cores * each) for shape, each in gib.items() for cores in sizes
    ]


_G2_GPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}
_COUNTS = (1, 2, 4, 8)
_TYPES = [
    *_series("n2", (2, 4, 8, 16, 32, 48, 64, 80, 96), standard=4, highmem=8, highcpu=1),
    *_series("n2d", (2, 4, 8, 16, 32, 48, 64, 80, 96), standard=4, highmem=8, highcpu=1),
    *_series("n1", (2, 4, 8, 16, 32, 64, 96), standard=3.75, highmem=6.5, highcpu=0.9),
    *_series("e2", (2, 4, 8, 16, 32), standard=4, highcpu=1),
    *_series("e2", (2, 4, 8, 16), highmem=8),
    *(MachineType(f"n1-standard-{n}+t4", n, 3.75 * n, T4, 1) for n in (4, 8, 16, 32)),
    *(MachineType(f"g2-standard-{n}", n, 4 * n, L4, gpus) for n, gpus in _G2_GPUS.items()),
    *(MachineType(f"a2-highgpu-{n}g", 12 * n, 85 * n, A100, n) for n in _COUNTS),
    *(MachineType(f"a2-ultragpu-{n}g", 12 * n, 170 * n, A100_80, n) for n in _COUNTS),
    *(MachineType(f"a3-highgpu-{n}g", 26 * n, 234 * n, H100, n, on_demand=n == 8) for n in _COUNTS),
]
MACHINE_TYPES = {each.name: each for each in _TYPES}
