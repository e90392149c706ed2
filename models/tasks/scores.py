"""What scoring a model on the test split gives, and what the gate judges by."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tpuline.job.documents.figure import Figure
from tpuline.job.errors import TpulineError


class NotComparable(TpulineError):
    """The model cannot take this dataset's examples."""


@dataclass
class Measure:
    """One metric on the test split. The gate can judge by one that has a baseline and losses."""

    value: float
    baseline: float | None = None
    losses: np.ndarray | None = None
    """One for each test example, in order. Their mean gives the value, as job/metrics.py has it."""
    recount: Callable[[np.ndarray], np.ndarray] | None = None
    """Takes the place of `among` where an example's loss depends on the others."""
    standard_error: float = 0
    """How far a useless model's value strays to either side of the baseline."""

    def among(self, chosen: np.ndarray) -> np.ndarray:
        """The losses of some of the examples. There are none if those do not give this metric."""
        assert self.losses is not None
        return self.recount(chosen) if self.recount else self.losses[chosen]


@dataclass
class Scores:
    metric: str
    value: float
    baseline: float
    baseline_name: str
    losses: np.ndarray
    """One for each test example, in order. Lower is better."""
    figure: Figure
    further: dict[str, Measure] = field(default_factory=dict)

    @classmethod
    def of(cls, measures: dict[str, Measure], baseline_name: str, figure: Figure) -> "Scores":
        metric, first = next(iter(measures.items()))
        assert first.baseline is not None and first.losses is not None
        return cls(metric, first.value, first.baseline, baseline_name, first.losses, figure, measures)

    @property
    def measures(self) -> dict[str, Measure]:
        return {self.metric: Measure(self.value, self.baseline, self.losses)} | self.further
