"""The job file's `tpu` and `budget` sections."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from tpuline.job.base import Section

After = Literal["delete", "stop", "keep"]


class Tpu(Section):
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
    """How long to look for capacity. By default 60, but a run's first node, unless queued, gets one try a zone."""
    stall_minutes: PositiveFloat | None = None
    """Replace a node that takes no step for this long. By default 10; for a script, 60 with no output."""
    lease_seconds: float = Field(default=240, ge=10, le=240)
    """How long the node may outlive a pipeline that was killed."""
    runtime: str | None = None
    """The runtime version. By default, the type's framework-free image."""
    node: str | None = None
    """Train on this node, which the Pulumi stack declares."""
    after: After = "delete"
    """What becomes of the declared node when training ends."""

    @model_validator(mode="after")
    def _one_tier(self) -> Self:
        if self.spot and self.preemptible:
            raise ValueError("give 'spot' or 'preemptible', not both")
        if self.queued and self.preemptible:
            raise ValueError("a queued request cannot be 'preemptible': use 'spot: true'")
        return self

    @property
    def interruptible(self) -> bool:
        return self.spot or self.preemptible


class Budget(Section):
    hours: float = Field(default=12, gt=0, le=365 * 24)
    """The most node-hours that a run may rent, over all its attempts."""
    usd: PositiveFloat = 100
    """The most dollars that a run may spend on nodes, over all its attempts."""
    hourly_usd: PositiveFloat | None = None
    """Your price for an hour of the whole node, on demand, in place of tpuline's table."""
    spot_hourly_usd: PositiveFloat | None = None
    """The same for a spot or preemptible node."""
