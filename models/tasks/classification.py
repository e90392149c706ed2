"""One of some classes for each example."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.documents.figure import MAX_CLASSES, Confusion, Figure
from tpuline.job.training import ClassWeight
from tpuline.models.spec import Field
from tpuline.models.tasks.base import Answer, Arrays, Task
from tpuline.models.tasks.measures import auc, f1_shortfalls, measured, mistakes, surprises
from tpuline.models.tasks.one_target import Answered, OneTarget, row_weights
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import RANKED_CLASSES, Choices, Outcomes

if TYPE_CHECKING:
    from tpuline.models.preprocessing.preprocess import Raw
    from tpuline.models.preprocessing.signatures import Forward, Reading

LOPSIDED = 0.8
"""Where one class has this share of the rows, a useful model's accuracy may well be the baseline's."""


class Classification(OneTarget):
    name = "classification"

    @property
    def metrics(self) -> list[str]:
        lopsided = max(self.target.counts, default=0) >= LOPSIDED * sum(self.target.counts)
        return [*(["auc", "accuracy"] if lopsided else ["accuracy", "auc"]), "f1", "log_loss"]

    def target_fields(self) -> dict[str, Field]:
        return {self.target.name: Field((), "int32", len(self.target.vocabulary))}

    def targets(self, encoded: Arrays, truth: np.ndarray) -> Arrays:
        return {self.target.name: truth.astype(np.int32)}

    def objective(self) -> dict[str, Any]:
        return cross_entropy()

    def class_weights(self, wanted: ClassWeight) -> Arrays:
        counts = np.maximum(self.target.counts, 1)
        weights = 1 / counts if wanted == "balanced" else np.array([wanted.get(c, 1) for c in self.target.vocabulary])
        return {self.target.name: (weights / np.average(weights, weights=self.target.counts)).astype(np.float32)}

    def reading(self, forward: "Forward") -> "Reading":
        import tensorflow as tf

        from tpuline.models.preprocessing.signatures import choice

        logits, classes = forward.ends_in_logits(), self.target.vocabulary

        def read(outputs: tf.Tensor, raw: "Raw") -> dict[str, tf.Tensor]:
            if outputs.shape[1:] == (len(classes),):
                return choice(tf.nn.softmax(outputs) if logits else outputs, classes)
            second = tf.reshape(tf.sigmoid(outputs) if logits else outputs, [-1, 1])
            return choice(tf.concat([1 - second, second], axis=1), classes)

        return read

    def score_answers(self, batches: Answered, data: Task) -> Scores:
        """Classes are numbered from the data's commonest on. One more number stands for any that the data lacks."""
        order = np.argsort(np.negative(data.target.counts), kind="stable")
        ranked = [data.target.vocabulary[index] for index in order]
        numbers = {name.encode(): number for number, name in enumerate(ranked)}
        own = {name: place for place, name in enumerate(self.target.vocabulary)}
        places = np.array([*(own.get(name, -1) for name in ranked), -1])
        # Of two classes, the rarer is the one to find.
        sought = np.array([1]) if len(ranked) == 2 else np.arange(len(ranked))

        def batch(columns: Arrays, outputs: Arrays) -> list[np.ndarray]:
            names = columns[self.target.name], outputs["prediction"]
            truth, chosen = (np.array([numbers.get(name, len(ranked)) for name in each]) for each in names)
            chances = np.pad(outputs["probabilities"], [(0, 0), (0, 1)])
            of_truth, scores = (
                chances[np.arange(len(truth)), places[truth]],
                chances[:, places[sought[:RANKED_CLASSES]]],
            )
            return [truth, chosen, of_truth, scores, row_weights(columns, data)]

        truth, chosen, chances, scores, weights = map(np.concatenate, zip(*(batch(*x) for x in batches), strict=True))
        counts = np.append(np.take(data.target.counts, order), 0)
        commonest, shares = np.zeros_like(truth), counts / counts.sum()
        measures = {
            "accuracy": measured("accuracy", mistakes, truth, chosen, commonest, weights),
            "auc": auc(truth[:, None] == sought[:RANKED_CLASSES], scores, weights),
            "f1": measured("f1", partial(f1_shortfalls, sought), truth, chosen, commonest, weights),
            "log_loss": measured("log_loss", surprises, truth, chances, shares[truth], weights),
        }
        found = {metric: measure for metric, measure in measures.items() if measure}
        confusion = _confusion(self.target.name, truth, chosen, ranked)
        return Scores.of(found, "the most common class", Figure(confusion=confusion))

    def outcomes_of(self, columns: Arrays, outputs: Arrays) -> Outcomes:
        classes, chances, weights = self.target.vocabulary, outputs["probabilities"], row_weights(columns, self)
        numbers = {name.encode(): number for number, name in enumerate(classes)}
        truth = np.array([numbers.get(name, len(classes)) for name in columns[self.target.name]])
        ranked = np.argsort(np.negative(self.target.counts), kind="stable")
        of_truth = np.pad(chances, [(0, 0), (0, 1)])[np.arange(len(truth)), truth]
        right = weights - mistakes(truth, chances.argmax(axis=1), weights)
        choices = Choices(self.target.name, classes, ranked[len(classes) == 2 :], truth, chances, weights)
        return Outcomes(
            {"accuracy": (right, weights), "log_loss": (surprises(truth, of_truth, weights), weights)}, {"": choices}
        )

    def answers(self, outputs: Arrays) -> list[Answer]:
        classes = self.target.vocabulary
        return [
            {
                "prediction": chosen.decode(),
                "probability": max(each),
                "probabilities": dict(zip(classes, each, strict=True)),
            }
            for chosen, each in zip(outputs["prediction"], outputs["probabilities"].tolist(), strict=True)
        ]


def cross_entropy() -> dict[str, Any]:
    import keras

    return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "metrics": ["accuracy"]}


def _confusion(target: str, truth: np.ndarray, chosen: np.ndarray, ranked: list[str]) -> Confusion:
    shown = sorted(ranked if len(ranked) <= MAX_CLASSES else ranked[: MAX_CLASSES - 1])
    places = np.array([*(shown.index(name) if name in shown else -1 for name in ranked), -1])
    counts = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(counts, (places[truth], places[chosen]), 1)
    classes = [*shown, "(others)"] if counts[-1].any() or counts[:, -1].any() else shown
    return Confusion(classes=classes, counts=counts[: len(classes), : len(classes)].tolist(), target=target)
