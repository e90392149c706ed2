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
    """Zones to try in turn. By default, one that offers the type."""
    spot: bool = False
    """Rent spot capacity: cheaper, and it can vanish."""
    preemptible: bool = False
    """The older form of spot, which ends after 24 hours."""
    fall_back: bool = False
    """Rent on demand when no zone has spot capacity, or when spot nodes keep vanishing."""
    queued: bool = False
    """Wait in Google's queue for capacity, as a queued resource."""
    wait_minutes: float | None = Field(default=None, ge=0, le=7 * 24 * 60)
    """How long to look for capacity. By default 60, but a first node that waits in no queue gets one try a zone."""
    stall_minutes: PositiveFloat | None = None
    """Replace a node that takes no step for this long. By default 10; for a script, 60 with no output."""
    lease_seconds: float = Field(default=240, ge=10, le=240)
    """How long the node may outlive a pipeline that was killed."""
    runtime: str | None = None
    """The runtime version; on Compute Engine, an image or its family. By default, the type's framework-free image."""
    node: str | None = None
    """Train on this node, which the Pulumi stack declares or `tpu create` rented."""
    after: After = "delete"
    """What becomes of that node when training ends. One from `tpu create` is kept, unless this is given."""
    idle_minutes: IdleMinutes = 0
    """Keep a rented node so long after a run, for the job's next run and for `tpu ssh`. It bills meanwhile."""
    api: Api | None = None
    """Rent through the TPU API or through Compute Engine. By default the first, where it has the type."""
    flex: bool = False
    """Flex-start: wait for capacity at a lower price, and keep it for up to seven days."""
    reservation: Reservation | None = None
    """Rent from this reservation: NAME, or projects/OWNER/reservations/NAME for a shared one."""
    disk_gb: DiskSize | None = None
    """On Compute Engine, the size of the disk: 200 by default."""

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
    """Zones to try in turn. By default, us-central1-a."""
    spot: bool = False
    """Rent spot capacity: cheaper, and it can vanish."""
    fall_back: bool = False
    """Rent on demand when no zone has spot capacity, or when spot machines keep vanishing."""
    flex: bool = False
    """Flex-start, for GPUs: wait for capacity at a lower price, and keep it for up to seven days."""
    reservation: Reservation | None = None
    """Rent from this reservation: NAME, or projects/OWNER/reservations/NAME for a shared one."""
    wait_minutes: float | None = Field(default=None, ge=0, le=7 * 24 * 60)
    """How long to look for capacity, as for a TPU."""
    stall_minutes: PositiveFloat | None = None
    """Replace a machine that takes no step for this long. By default 10; for a script, 60 with no output."""
    lease_seconds: float = Field(default=240, ge=10, le=240)
    """How long the machine may outlive a pipeline that was killed."""
    idle_minutes: IdleMinutes = 0
    """Keep the machine so long after a run, for the job's next run and for `tpu ssh`. It bills meanwhile."""
    runtime: str | None = None
    """An image or its family. By default Ubuntu, with NVIDIA's driver where there is a GPU."""
    disk_gb: DiskSize | None = None
    """The size of the disk: 200 by default."""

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
    """Refuse a run that could take this job's nodes past so many dollars in a calendar month."""
    hourly_usd: PositiveFloat | None = None
    """Your price for an hour of the whole node, in place of the list price or where none is known."""
    spot_hourly_usd: PositiveFloat | None = None
    """The same for a spot or preemptible node, whose list price the key above leaves alone."""
