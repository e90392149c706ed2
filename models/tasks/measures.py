"""Metrics as a loss for each example, so that the gate can tell a difference between two models from noise.

The AUC and F1 are no means over examples. There an example's loss is the metric's shortfall plus the example's own
influence on it: the mean is still the shortfall, and the spread gives its standard error, as in DeLong's test.
"""

import math
from collections.abc import Callable

import numpy as np

from tpuline.job.metrics import HIGHER_IS_BETTER, kind_of
from tpuline.models.tasks.scores import Measure, NotComparable

LEAST_PROBABILITY = 1e-9

Losses = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Of the truth, the answers, and weights whose mean is 1. None at all if these examples do not give the metric."""


def value_of(metric: str, losses: np.ndarray) -> float:
    """From each example's loss. Where higher is better, that is what the metric lacks of 1."""
    if HIGHER_IS_BETTER.get(kind := kind_of(metric)):
        return float((1 - losses).mean())
    return math.sqrt(losses.mean()) if kind == "rmse" else float(losses.mean())


def measured(
    metric: str, losses: Losses, truth: np.ndarray, answers: np.ndarray, guesses: np.ndarray, weights: np.ndarray
) -> Measure:
    """`guesses` are the baseline's answers."""
    if not weights.any():
        raise NotComparable("Every test example has a weight of 0. Raise data.split.test, or correct data.weight.")

    def among(chosen: np.ndarray | slice, given: np.ndarray = answers) -> np.ndarray:
        own = weights[chosen]
        return losses(truth[chosen], given[chosen], own / own.mean()) if own.any() else np.empty(0)

    whole = among(slice(None))
    return Measure(value_of(metric, whole), value_of(metric, among(slice(None), guesses)), whole, among)


def squared_errors(truth: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights * np.square(answers - truth)


def absolute_errors(truth: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights * np.abs(answers - truth)


def mistakes(truth: np.ndarray, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights * (chosen != truth)


def surprises(truth: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`chances` are those that the true classes were given."""
    return weights * -np.log(np.maximum(chances, LEAST_PROBABILITY, dtype=np.float64))


def f1_shortfalls(sought: np.ndarray, truth: np.ndarray, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the mean F1 of those `sought` classes that occur or are chosen."""
    count, right = 1 + max(truth.max(), chosen.max(), sought.max()), truth == chosen
    met = np.bincount(truth, weights, count) + np.bincount(chosen, weights, count)
    if not (counted := np.isin(np.arange(count), sought) & (met > 0)).any():
        return np.ones(len(truth))
    inverse = np.divide(1, met, where=counted, out=np.zeros(count))
    f1 = 2 * np.bincount(truth, weights * right, count) * inverse
    influence = (2 * right - f1[truth]) * inverse[truth] - f1[chosen] * inverse[chosen]
    return 1 - (f1.sum() + len(truth) * weights * influence) / counted.sum()


def auc(members: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Measure | None:
    """The mean over the columns, each of one class against the rest. None if the examples are all of one class."""
    if not len(classes := _contested(members, weights)):
        return None
    measure = measured("auc", _misrankings, members, scores, np.broadcast_to(0.0, scores.shape), weights)
    sides = (weights[side] for column in classes for side in (members[:, column], ~members[:, column]))
    # Mann and Whitney's variance, with each side as large as its weights make it in effect.
    measure.standard_error = math.sqrt(sum(np.square(side / side.sum()).sum() for side in sides) / 12) / len(classes)
    measure.value, measure.baseline = min(measure.value, 1.0), 0.5
    return measure


def _contested(members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counted = members[weights > 0]
    return np.flatnonzero(counted.any(axis=0) & ~counted.all(axis=0))


def _misrankings(members: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not len(classes := _contested(members, weights)):
        return np.empty(0)
    return 1 - np.divide(sum(_ranking(members[:, each], scores[:, each], weights) for each in classes), len(classes))


def _ranking(member: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One class's AUC, plus each example's influence."""
    _, ranks = np.unique(scores, return_inverse=True)

    def below(side: np.ndarray) -> np.ndarray:
        """The share of a side that scores below each example. A tie counts half."""
        shares = np.bincount(ranks, side) / side.sum()
        return (np.cumsum(shares) - shares / 2)[ranks]

    inside, outside = weights * member, weights * ~member
    beaten = np.where(member, below(outside), 1 - below(inside))
    value = np.average(beaten, weights=inside)
    return value + (beaten - value) * (inside / inside.mean() + outside / outside.mean())
