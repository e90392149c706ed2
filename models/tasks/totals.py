"""Adds up a task's metrics batch by batch, in memory that does not grow with the examples."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tpuline.job.documents.assessment import Bin
from tpuline.job.metrics import kind_of

BINS = 10
RANKED_CLASSES = 100
"""An AUC takes in so many of the commonest, since it holds each one's probability for every example."""
MAX_SCORES = 2**17
"""Past so many distinct scores, near ones count as ties. That moves an AUC in its eighth digit or so."""
FINEST_STEP, LARGEST_LOGIT = 2.0**-24, 128


@dataclass
class Choices:
    """A batch's answers for one target with classes."""

    target: str
    classes: list[str]
    sought: np.ndarray
    """The classes that the F1 and the AUC are means over, the commonest first."""
    truth: np.ndarray
    """One past the last class for any that the model does not know."""
    probabilities: np.ndarray
    weights: np.ndarray

    def of(self, rows: np.ndarray) -> "Choices":
        own = (each[rows] for each in (self.truth, self.probabilities, self.weights))
        return Choices(self.target, self.classes, self.sought, *own)


@dataclass
class Outcomes:
    """What a batch's examples add to the metrics."""

    terms: dict[str, tuple[np.ndarray, np.ndarray]]
    """By metric, each example's part of a sum and of its divisor. With several columns, it is the ratios' mean."""
    choices: dict[str, Choices] = field(default_factory=dict)
    """By what their metrics' names begin with."""

    def of(self, rows: np.ndarray) -> "Outcomes":
        terms = {metric: (parts[rows], divisors[rows]) for metric, (parts, divisors) in self.terms.items()}
        return Outcomes(terms, {prefix: each.of(rows) for prefix, each in self.choices.items()})


class Totals:
    def __init__(self) -> None:
        self.examples = 0
        self.sums: dict[str, np.ndarray] = {}
        self.classes: dict[str, _Classes] = {}

    def add(self, outcomes: Outcomes) -> None:
        self.examples += len(next(iter(outcomes.terms.values()))[0])
        for metric, term in outcomes.terms.items():
            self.sums[metric] = self.sums.get(metric, 0) + np.array([each.sum(axis=0, dtype=float) for each in term])
        for prefix, choices in outcomes.choices.items():
            self.classes[prefix] = self.classes.get(prefix) or _Classes(choices)
            self.classes[prefix].add(choices)

    @property
    def metrics(self) -> dict[str, float]:
        """Those that these examples give: one class alone has no AUC."""
        found = {
            metric: float(np.mean(total / divisor) ** (0.5 if kind_of(metric) == "rmse" else 1))
            for metric, (total, divisor) in self.sums.items()
            if np.all(divisor)
        }
        return found | {prefix + name: value for prefix, each in self.classes.items() for name, value in each.metrics()}

    @property
    def calibration(self) -> list[Bin]:
        return [each for classes in self.classes.values() for each in classes.calibration()]


class _Classes:
    def __init__(self, like: Choices) -> None:
        self.target, self.classes, self.sought = like.target, like.classes, like.sought
        self.met, self.right = np.zeros((2, len(like.classes) + 1))
        self.ranks: defaultdict[int, _Ranks] = defaultdict(lambda: _Ranks(MAX_SCORES // min(len(self.sought), 8)))
        self.bins = np.zeros((4, BINS))

    def add(self, choices: Choices) -> None:
        truth, chances, weights = choices.truth, choices.probabilities, choices.weights
        chosen, count = chances.argmax(axis=1), len(self.met)
        self.met += np.bincount(truth, weights, count) + np.bincount(chosen, weights, count)
        self.right += np.bincount(truth, weights * (truth == chosen), count)
        for each in self.sought[:RANKED_CLASSES].tolist():
            self.ranks[each].add(chances[:, each], truth == each, weights)
        claimed = self.sought.repeat(len(truth)) if len(self.sought) == 1 else chosen
        given = np.nan_to_num(chances[np.arange(len(truth)), claimed].astype(float))
        places = np.clip(np.ceil(given * BINS) - 1, 0, BINS - 1).astype(int)
        counted = np.ones(len(truth)), weights, weights * given, weights * (truth == claimed)
        self.bins += [np.bincount(places, each, BINS) for each in counted]

    def metrics(self) -> Iterator[tuple[str, float]]:
        if areas := [area for ranks in self.ranks.values() if (area := ranks.area()) is not None]:
            yield "auc", float(np.mean(areas))
        if self.met.any():
            counted = self.sought[self.met[self.sought] > 0]
            yield "f1", float(np.mean(2 * self.right[counted] / self.met[counted])) if len(counted) else 0.0

    def calibration(self) -> Iterator[Bin]:
        of = self.classes[self.sought[0]] if len(self.sought) == 1 else None
        for examples, weight, given, observed in self.bins.T[self.bins[1] > 0].tolist():
            yield Bin(
                target=self.target,
                of=of,
                examples=int(examples),
                probability=given / weight,
                observed=observed / weight,
            )


class _Ranks:
    """For each distinct score, the weight of one class's examples and that of the others."""

    def __init__(self, most: int) -> None:
        self.most, self.held, self.step = most, 0, 0.0
        self.parts: list[np.ndarray] = []

    def add(self, scores: np.ndarray, member: np.ndarray, weights: np.ndarray) -> None:
        # As logits, so that the many scores near 0 and 1 stay apart when they are rounded.
        with np.errstate(divide="ignore", invalid="ignore"):
            logits = np.nan_to_num(np.log(scores, dtype=float) - np.log1p(-scores, dtype=float))
        self.parts.append(np.stack([logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT), weights * member, weights * ~member]))
        self.held += len(scores)
        if self.held > self.most:
            while self._merged().shape[1] > self.most // 2:
                self.step = 4 * self.step or FINEST_STEP

    def area(self) -> float | None:
        _, inside, outside = self._merged()
        pairs = inside.sum() * outside.sum()
        return float(inside @ (outside.cumsum() - outside / 2) / pairs) if pairs else None

    def _merged(self) -> np.ndarray:
        logits, *sides = np.concatenate(self.parts, axis=1)
        distinct, places = np.unique(
            np.floor(logits / self.step) * self.step if self.step else logits, return_inverse=True
        )
        self.parts, self.held = [np.stack([distinct, *(np.bincount(places, side) for side in sides)])], len(distinct)
        return self.parts[0]
