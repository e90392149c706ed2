"""Whether a new model takes the current one's place. Pure decisions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tpuline.job.metrics import HIGHER_IS_BETTER, kind_of
from tpuline.models.tasks.measures import value_of

NOISE = 0.05
"""The chance with which an equal model is taken for a worse one."""
STANDARD_ERRORS = NormalDist().inv_cdf(1 - NOISE)
FAR_WORSE, OVERSIGHT = 0.2, 0.015
"""The examples must rule out that a model is worse by this share, and may be wrong with this chance."""
CAPPED_QUANTILE = 0.9
FAR_BETTER = 10
"""A mean loss so many times lower wins, even if it owes that to a few examples."""
RECURRING = 5
"""So many equal examples in training are a common case, which a model ought to learn, and no leak."""
FEW_EXAMPLES = 20
MORE_EXAMPLES = "The gate needs more test examples. Add data or raise data.split.test, or use `tpuline promote`."


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str
    warnings: Sequence[str] = ()


def better(metric: str, value: float, other: float) -> bool:
    return value > other if HIGHER_IS_BETTER.get(kind_of(metric)) else value < other


def against_baseline(metric: str, value: float, baseline: float, standard_error: float = 0) -> Decision:
    """`standard_error` is that of a useless model's value."""
    if not better(metric, value, baseline):
        return Decision(False, f"{metric} {value:.4g} does not beat the baseline's {baseline:.4g}")
    if abs(value - baseline) < STANDARD_ERRORS * standard_error:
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
    bounded = HIGHER_IS_BETTER.get(kind_of(metric))
    if not math.isfinite(rival) or (not bounded and current.mean() >= FAR_BETTER * new.mean()):
        return Decision(True, f"it is not worse than version {version} ({figures})")
    ahead = _worse_beyond_noise(current, new, ordered)
    if _worse_beyond_noise(new, current, ordered):
        return Decision(False, f"it is worse than version {version} beyond noise ({figures})")
    # A few huge errors can hide a difference on all the other examples. A share, such as an accuracy, has none.
    cap = math.inf if bounded else _large_loss(new, current)
    ours, theirs = np.minimum(new, cap), np.minimum(current, cap)
    value, rival = value_of(metric, ours), value_of(metric, theirs)
    if (
        tolerance
        and not ahead
        and _exceeds(metric, value, rival, tolerance)
        and _worse_beyond_noise(ours, theirs, ordered)
    ):
        capped = f"{value:.4g} against {rival:.4g} with the largest errors capped"
        return Decision(False, f"it is worse than version {version} on ordinary examples ({figures}; {capped})")
    if not _rules_out(metric, new, current, share := max(FAR_WORSE, 2 * tolerance), ordered):
        too_few = f"the examples are too few to rule out that it is {share:.0%} worse than version {version}"
        return Decision(False, f"{too_few} ({figures})", [MORE_EXAMPLES])
    beyond = " beyond noise" if tolerance and not ahead else ""
    return Decision(True, f"it is not worse than version {version}{beyond} ({figures})")


def incomparable(version: int) -> Decision:
    return Decision(False, f"it shares no test examples with version {version}, so compare them yourself")


def combined(first: Decision, second: Decision, warnings: Sequence[str] = ()) -> Decision:
    """For a model that has beaten the baseline, by `first`, and was then set against the current version."""
    reason = f"{first.reason}, {'and' if second.promote else 'but'} {second.reason}"
    return Decision(second.promote, reason, [*second.warnings, *warnings])


def fallen_slice(
    metric: str, slices: Mapping[str, tuple[np.ndarray, np.ndarray]], version: int, tolerance: float, ordered: bool
) -> Decision | None:
    """`slices` holds the new and the current model's losses, by name. All of them share one chance of a false alarm."""
    for name, (new, current) in slices.items():
        value, rival = value_of(metric, new), value_of(metric, current)
        if _exceeds(metric, value, rival, tolerance) and _positive(new - current, ordered, NOISE / len(slices)):
            figures = f"{metric} {value:.4g} against {rival:.4g} on {len(new):,} shared examples"
            return Decision(False, f"it is worse than version {version}{_margin(tolerance)} where {name} ({figures})")
    return None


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


def _large_loss(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.quantile(np.concatenate([one, other]), CAPPED_QUANTILE))


def _rules_out(metric: str, new: np.ndarray, current: np.ndarray, share: float, ordered: bool) -> bool:
    """Whether the new model is better, beyond noise, than the current one would be if it were worse by that share."""
    if HIGHER_IS_BETTER.get(kind_of(metric)):
        # One more mistake is assumed, or five right answers would prove as much as five hundred.
        new, current = np.append(new, 1), np.append(current, 0)
        return _positive((1 - new) - (1 - share) * (1 - current), ordered, OVERSIGHT)
    worse = current * (1 + share) ** (2 if kind_of(metric) == "rmse" else 1)
    # Squashed alike, the two stay exchangeable, so the test holds its level whatever the tails.
    large = _large_loss(worse, new) or worse.max() or 1
    return _positive(worse / (large + worse) - new / (large + new), ordered, OVERSIGHT)


def _worse_beyond_noise(losses: np.ndarray, others: np.ndarray, ordered: bool) -> bool:
    return _positive(losses - others, ordered, NOISE)


def _positive(differences: np.ndarray, ordered: bool, chance: float) -> bool:
    """A one-sided paired t-test. Neighbours in a series or a text err together, so they count in blocks."""
    if ordered:
        blocks = np.array_split(differences, round(len(differences) ** (2 / 3)))
        differences = np.array([block.mean() for block in blocks])
    if not (freedom := len(differences) - 1):
        return False
    normal = NormalDist().inv_cdf(1 - chance)
    student = normal * (1 + (normal**2 + 1) / (4 * freedom))  # The first term of Cornish and Fisher's expansion.
    return bool(differences.mean() > student * differences.std() / math.sqrt(freedom))
