"""The job file's `tpu` and `budget` sections."""

from typing import Literal

from pydantic import PositiveFloat

from tpuline.job.base import Section


class Tpu(Section):
    type: str = "v5litepod-1"
    """The accelerator type, as Google names it."""
    zones: list[str] = []
    """Zones to try in turn. By default, one that offers the type."""
    spot: bool = False
    """Rent spot capacity: cheaper, and it can vanish."""
    preemptible: bool = False
    """The older form of spot, which ends after 24 hours."""
    runtime: str | None = None
    """The runtime version. By default, the type's framework-free image."""
    node: str | None = None
    """Train on this node, which the Pulumi stack declares."""
    after: Literal["delete", "stop", "keep"] = "delete"
    """What becomes of the declared node when training ends."""


class Budget(Section):
    hours: PositiveFloat = 12
    """The most node-hours that a run may rent, over all its attempts."""
    usd: PositiveFloat = 100
    """The most dollars that a run may spend on nodes, over all its attempts."""
