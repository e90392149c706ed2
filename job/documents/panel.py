"""What a manifest says of data that holds several series, or is forecast for several steps."""

from typing import Literal

from tpuline.job.base import Part
from tpuline.job.data import Split

NO_INTEGER = -(2**63)
"""In a list of whole numbers or times, a missing one."""


class Calendar(Part):
    """When a series has its steps."""

    unit: Literal["second", "month", "number"]
    step: float
    origin: float = 0
    """The time of one of the steps."""
    slots: list[int] = []
    """Where a week has steps that are always left out, the others, counted from `origin`."""
    day: int | Literal["last", "first working", "last working"] = 1
    """Of the month."""


class Panel(Part):
    """Each record holds one series' steps in one split. A shard holds the same series in every split."""

    series: list[str]
    """The columns that name them."""
    count: int
    unvalued: int = 0
    """The rows that were left out, since they lie before their series' first value or after its last."""
    horizon: int
    known: list[str]
    facts: list[str]
    """The features that never change within a series' training rows."""
    windows: dict[Split, list[int]]
    """How many each shard has."""
    calendar: Calendar
    """That of most rows."""
    season: int
    """In steps; 1 where the times show none."""
