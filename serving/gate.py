"""Whether a new model takes the current one's place. Pure decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tpuline.job.metrics import HIGHER_IS_BETTER, kind_of
from tpuline.models.tasks.measures import value_of

STANDARD_ERRORS = NormalDist().inv_cdf(0.95)
CAPPED_QUANTILE = 0.9
FAR_BETTER = 10
"""A mean loss so many times lower wins, even if it owes that to a few examples."""
RECURRING = 5
"""So many equal examples in training are a common case, which a model ought to learn, and no leak."""
FEW_EXAMPLES = 20


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str
    warnings: Sequence[str] = ()


def better(metric: str, value: float, other: float) -> bool:
    return value > other if HIGHER_IS_BETTER.get(kind_of(metric)) else value < other


def against_baseline(metric: str, value: float, baseline: float, luck: float = 0) -> Decision:
    """`luck` is the standard error of a useless model's value."""
    if not better(metric, value, baseline):
        return Decision(False, f"{metric} {value:.4g} does not beat the baseline's {baseline:.4g}")
    if abs(value - baseline) < STANDARD_ERRORS * luck:
        return Decision(False, f"{metric} {value:.4g} does not beat the baseline's {baseline:.4g} beyond noise")
    return Decision(True, f"{metric} {value:.4g} beats the baseline's {baseline:.4g}")


def against_current(
    metric: str, new: np.ndarray, current: np.ndarray, version: int, tolerance: float, ordered: bool = False
) -> Decision:
    """`new` and `current` are the two models' losses on the same examples. `ordered`: they are a series or a text."""
    new, current = np.asarray(new, np.float64), np.asarray(current, np.float64)
    value, rival = value_of(metric, new), value_of(metric, current)
    figures = f"{metric} {value:.4g} against {rival:.4g} on {len(new):,} shared examples"
    if not math.isfinite(value) or _exceeds(metric, value, rival, tolerance):
        return Decision(False, f"it is worse than version {version}{_margin(tolerance)} ({figures})")
    if not current.mean() < FAR_BETTER * new.mean() or _worse_beyond_noise(current, new, ordered):
        return Decision(True, f"it is not worse than version {version} ({figures})")
    if _worse_beyond_noise(new, current, ordered):
        return Decision(False, f"it is worse than version {version} beyond noise ({figures})")
    # A few huge errors can hide a difference on all the other examples. A share, such as an accuracy, has none.
    share = HIGHER_IS_BETTER.get(kind_of(metric))
    cap = math.inf if share else np.quantile(np.concatenate([new, current]), CAPPED_QUANTILE)
    new, current = np.minimum(new, cap), np.minimum(current, cap)
    value, rival = value_of(metric, new), value_of(metric, current)
    if tolerance and _exceeds(metric, value, rival, tolerance) and _worse_beyond_noise(new, current, ordered):
        capped = f"{value:.4g} against {rival:.4g} with the largest errors capped"
        return Decision(False, f"it is worse than version {version} on ordinary examples ({figures}; {capped})")
    beyond = " beyond noise" if tolerance else ""
    return Decision(True, f"it is not worse than version {version}{beyond} ({figures})")


def as_reported(
    new: dict[str, float], current: dict[str, float], version: int, tolerance: float, chosen: str | None = None
) -> Decision:
    """For a script, whose test examples are its own affair."""
    metrics = [chosen] if chosen else list(HIGHER_IS_BETTER)
    for metric in metrics:
        if metric in new and metric in current:
            worse = _exceeds(metric, new[metric], current[metric], tolerance)
            return Decision(
                not worse,
                f"the script reports {metric} {new[metric]:.4g}, {'worse' if worse else 'no worse'} than "
                f"version {version}'s {current[metric]:.4g}{_margin(tolerance)}",
            )
    return Decision(False, f"metrics.json shares none of {', '.join(metrics)} with version {version}")


def fair_examples(new_twins: np.ndarray, current_twins: np.ndarray) -> np.ndarray:
    """Which test examples may decide, given how many twins each has among those that either model learned from."""
    most = np.maximum(new_twins, current_twins)
    fair = (most == 0) | (most >= RECURRING)
    # Where the data repeats itself throughout, waiting for unseen examples would stop retraining for good.
    repeated = (most > 1) | (np.minimum(new_twins, current_twins) > 0)
    return fair | repeated if fair.sum() < FEW_EXAMPLES and repeated.mean() > 0.5 else fair


def _exceeds(metric: str, value: float, current: float, tolerance: float) -> bool:
    """Whether `value` is worse than `current` by more than that share of it."""
    return better(metric, current, value) and abs(value - current) > tolerance * abs(current)


def _margin(tolerance: float) -> str:
    return f" by more than {100 * tolerance:g}%" if tolerance else ""


def _worse_beyond_noise(losses: np.ndarray, others: np.ndarray, ordered: bool) -> bool:
    """A one-sided paired test. Neighbours in a series or a text err together, so they count in blocks."""
    differences = losses - others
    if ordered:
        blocks = np.array_split(differences, round(len(differences) ** (2 / 3)))
        differences = np.array([block.mean() for block in blocks])
    return differences.mean() > STANDARD_ERRORS * differences.std() / math.sqrt(len(differences))
