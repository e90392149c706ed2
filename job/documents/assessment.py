"""A model's scores in detail: what `tpuline evaluate` prints, and what a run's report draws."""

from tpuline.job.base import Part, Stored


class Slice(Part):
    column: str
    value: str | None
    """None where it is missing."""
    examples: int
    metrics: dict[str, float]


class Bin(Part):
    """The examples that were given about one probability."""

    target: str
    of: str | None
    """Of two classes, the rarer. With more, the probability is that of the model's answer."""
    examples: int
    probability: float
    observed: float


class Assessment(Stored):
    examples: int = 0
    metrics: dict[str, float] = {}
    slices: list[Slice] = []
    importance: dict[str, float] = {}
    """By column, how much worse `importance_metric` gets when its values are shuffled. The largest first."""
    importance_metric: str | None = None
    calibration: list[Bin] = []
    warnings: list[str] = []
