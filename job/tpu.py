"""The job file's `tpu`, `machine` and `budget` sections."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from tpuline.job.base import Section

After = Literal["delete", "stop", "keep"]
Api = Literal["tpu", "compute"]
Reservation = Annotated[str, Field(pattern=r"^(projects/[a-z0-9.:-]+/reservations/)?[a-z]([a-z0-9-]{0,61}[a-z0-9])?$")]
IdleMinutes = Annotated[float, Field(ge=0, le=24 * 60)]
DiskSize = Annotated[int, Field(ge=50, le=65536)]


def _check_tier(section: "Tpu | Machine") -> None:
    tiers = [key for key in ("spot", "preemptible", "flex", "reservation") if getattr(section, key, None)]
    if len(tiers) > 1:
        raise ValueError(f"give '{tiers[0]}' or '{tiers[1]}', not both")
    if section.fall_back and (section.flex or section.reservation):
        raise ValueError(f"'fall_back' is for spot capacity, not for '{tiers[0]}': remove it")


class Tpu(Section):
    section: ClassVar[str] = "tpu"
    """Where the job file has these keys."""

    type: str = "v5litepod-1"
    """The accelerator type, as Google names it."""
    zones: list[str] = []
    """The zones to try, in turn. By default, one that offers the type."""
    spot: bool = False
    """Rent spot capacity, which is cheaper, and which Google can take back at any time."""
    preemptible: bool = False
    """Rent the older form of spot capacity, which ends after 24 hours."""
    fall_back: bool = False
    """Rent on demand when no zone has spot capacity, or when spot nodes keep being preempted."""
    queued: bool = False
    """Wait in Google's queue for capacity, as a queued resource."""
    wait_minutes: float | None = Field(default=None, ge=0, le=7 * 24 * 60)
    """How long to look for capacity. If this is not set, a run's first node gets one try in each zone, unless it is
    queued, Flex-start or reserved. By default, 60."""
    stall_minutes: PositiveFloat | None = None
    """Replace a node that takes no training step, or whose script prints nothing, for this long. By default, 10 for a
    model and 60 for a script."""
    lease_seconds: float = Field(default=240, ge=10, le=240)
    """How long the node may outlive a pipeline that was killed."""
    runtime: str | None = None
    """The runtime version or, on Compute Engine, an image or its family. By default, the type's image with no
    framework."""
    node: str | None = None
    """Train on an existing node, which the stack declares or `tpuline tpu create` rented."""
    after: After = "delete"
    """What happens to that node when training ends. A node from `tpuline tpu create` is kept, unless you set this
    key."""
    idle_minutes: IdleMinutes = 0
    """Keep a rented node for this long after a run, for the job's next run and for `tpuline tpu ssh`. It bills during
    that time."""
    api: Api | None = None
    """Whether to rent through the TPU API or through Compute Engine. By default, the TPU API if it has the type."""
    flex: bool = False
    """Use Flex-start: wait for capacity at a lower price, and keep it for up to seven days."""
    reservation: Reservation | None = None
    """The reservation to rent from: `NAME`, or `projects/OWNER/reservations/NAME` for a shared one."""
    disk_gb: DiskSize | None = None
    """The size of the disk, on Compute Engine. By default, 200."""

    @model_validator(mode="after")
    def _one_tier(self) -> Self:
        _check_tier(self)
        if self.queued and self.preemptible:
            raise ValueError("a queued request cannot be 'preemptible': use 'spot: true'")
        return self

    @property
    def interruptible(self) -> bool:
        return self.spot or self.preemptible

    @property
    def waits(self) -> bool:
        """Whether even a run's first node is worth a wait."""
        return self.queued or self.flex or bool(self.reservation)


class RentedMachine(Tpu):
    """A `machine` section in the terms of `tpu`, so that all renting exists once."""

    section: ClassVar[str] = "machine"


class Machine(Section):
    type: str
    """A Compute Engine machine type, with GPUs or without."""
    zones: list[str] = []
    """The zones to try, in turn. By default, `us-central1-a`."""
    spot: bool = False
    """Rent spot capacity, which is cheaper, and which Google can take back at any time."""
    fall_back: bool = False
    """Rent on demand when no zone has spot capacity, or when spot machines keep being preempted."""
    flex: bool = False
    """Use Flex-start, for GPUs: wait for capacity at a lower price, and keep it for up to seven days."""
    reservation: Reservation | None = None
    """The reservation to rent from: `NAME`, or `projects/OWNER/reservations/NAME` for a shared one."""
    wait_minutes: float | None = Field(default=None, ge=0, le=7 * 24 * 60)
    """How long to look for capacity, as `tpu.wait_minutes` does. By default, 60."""
    stall_minutes: PositiveFloat | None = None
    """Replace a machine that takes no training step, or whose script prints nothing, for this long. By default, 10 for
    a model and 60 for a script."""
    lease_seconds: float = Field(default=240, ge=10, le=240)
    """How long the machine may outlive a pipeline that was killed."""
    idle_minutes: IdleMinutes = 0
    """Keep a rented machine for this long after a run, for the job's next run and for `tpuline tpu ssh`. It bills
    during that time."""
    runtime: str | None = None
    """An image or its family. By default, Ubuntu, with NVIDIA's driver where there is a GPU."""
    disk_gb: DiskSize | None = None
    """The size of the disk. By default, 200."""

    @model_validator(mode="after")
    def _one_tier(self) -> Self:
        _check_tier(self)
        return self

    def rented(self) -> Tpu:
        return RentedMachine.model_construct(**{key: getattr(self, key) for key in Machine.model_fields})


class Budget(Section):
    hours: float = Field(default=12, gt=0, le=365 * 24)
    """The most node-hours that a run may rent, over all its attempts."""
    usd: PositiveFloat = 100
    """The most dollars that a run may spend on nodes, over all its attempts."""
    monthly_usd: PositiveFloat | None = None
    """Refuse a run that could take this job's nodes past this many dollars in a calendar month."""
    hourly_usd: PositiveFloat | None = None
    """Your price for an hour of the whole node, on demand. A type with no known price needs it. By default, the list
    price."""
    spot_hourly_usd: PositiveFloat | None = None
    """Your price for an hour of the whole node, as spot or preemptible. By default, the list price."""
