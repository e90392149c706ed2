"""Several columns of a table at once, each a number or a class."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.training import ClassWeight
from tpuline.models.spec import Field
from tpuline.models.tasks.base import Answer, Arrays, Examples, Served, Task
from tpuline.models.tasks.classification import Classification
from tpuline.models.tasks.one_target import OneTarget
from tpuline.models.tasks.regression import Regression
from tpuline.models.tasks.scores import Measure, Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.models.preprocessing.preprocess import Raw
    from tpuline.models.preprocessing.signatures import Signature

OUTPUTS = ("prediction", "probabilities")


class SeveralTargets(Task):
    """Each target has a task of its own. Its outputs and its metrics are named TARGET.NAME."""

    def fits(self) -> bool:
        return self.manifest.kind == "table" and len(self.manifest.targets) > 1

    @cached_property
    def parts(self) -> dict[str, OneTarget]:
        def part(name: str) -> OneTarget:
            kind = Classification if self.manifest.column(name).type == "category" else Regression
            return kind(self.manifest.model_copy(update={"target": name, "further_targets": [], "task": kind.name}))

        return {name: part(name) for name in self.manifest.targets}

    @property
    def metrics(self) -> list[str]:
        return ["loss", *(f"{name}.{metric}" for name, part in self.parts.items() for metric in part.metrics)]

    def target_fields(self) -> dict[str, Field]:
        return {name: part.target_fields()[name] for name, part in self.parts.items()}

    def targets(self, encoded: Arrays, truth: np.ndarray) -> Arrays:
        columns = zip(self.parts.items(), truth.T, strict=True)
        return {name: part.targets(encoded, values)[name] for (name, part), values in columns}

    def objective(self) -> dict[str, Any]:
        return {"loss": {name: part.objective()["loss"] for name, part in self.parts.items()}}

    def class_weights(self, wanted: ClassWeight) -> Arrays:
        return {name: each for part in self.parts.values() for name, each in part.class_weights(wanted).items()}

    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        import tensorflow as tf

        from tpuline.models.heads import heads
        from tpuline.models.preprocessing.signatures import Forward

        forward = Forward(model, self.spec, self.preprocessor)
        readings = {
            name: self.parts[name].reading(Forward(head, spec, self.preprocessor))
            for name, head, spec in heads(model, self.spec)
        }

        def answer(raw: "Raw") -> dict[str, tf.Tensor]:
            outputs = model(forward.encode(raw), training=False)
            each = {name: read(tf.cast(outputs[name], tf.float32), raw) for name, read in readings.items()}
            return {f"{name}.{output}": values for name in each for output, values in each[name].items()}

        return forward.by_column(answer)

    def score(self, served: Served, examples: Examples) -> Scores:
        data = examples.task
        assert isinstance(data, SeveralTargets)
        kept = [*self.parts, *filter(None, [data.manifest.weight])]
        test = (columns for columns, _ in examples.raw("test", self.scoring_batch))
        batches = [({name: columns[name] for name in kept}, served(columns)) for columns in test]
        each = {
            name: part.score_answers(((truth, _own(name, outputs)) for truth, outputs in batches), data.parts[name])
            for name, part in self.parts.items()
        }
        measures = {f"{name}.{metric}": one for name in each for metric, one in each[name].measures.items()}
        first, *others = each.values()
        figure = first.figure.model_copy(update={"further": [scores.figure for scores in others]})
        return Scores.of({"loss": _relative_loss([*each.values()])} | measures, "each target's training mean", figure)

    def outcomes(self, served: Served, columns: Arrays, added: np.ndarray) -> Outcomes:
        outputs, found, relative = served(columns), Outcomes({}), []
        for name, part in self.parts.items():
            own, guessed = (part.outcomes_of(columns, each) for each in (_own(name, outputs), _guess(part, len(added))))
            found.terms |= {f"{name}.{metric}": term for metric, term in own.terms.items()}
            found.choices |= {f"{name}.": choices for choices in own.choices.values()}
            relative.append([each.terms["log_loss" if own.choices else "rmse"][0] for each in (own, guessed)])
        losses, baselines = np.transpose(relative, (1, 2, 0))
        return Outcomes({"loss": (losses, baselines)} | found.terms, found.choices)

    def answers(self, outputs: Arrays) -> list[Answer]:
        """Each of a single target's keys holds a dict by target."""
        rows: list[Answer] = [{} for _ in next(iter(outputs.values()))]
        for name, part in self.parts.items():
            for row, answer in zip(rows, part.answers(_own(name, outputs)), strict=True):
                for key, value in answer.items():
                    row.setdefault(key, {})[name] = value
        return rows


def _own(target: str, outputs: Arrays) -> Arrays:
    return {output: outputs[name] for output in OUTPUTS if (name := f"{target}.{output}") in outputs}


def _guess(part: OneTarget, count: int) -> Arrays:
    """The baseline's outputs."""
    if part.target.type != "category":
        return {"prediction": np.full(count, part.target.mean)}
    return {"probabilities": np.tile(np.divide(part.target.counts, sum(part.target.counts)), (count, 1))}


def _relative_loss(targets: list[Scores]) -> Measure:
    """The mean of each target's log loss or squared error, as a share of its baseline's."""
    measures = [scores.measures.get("log_loss") or scores.measures["rmse"] for scores in targets]
    scales = [
        (measure.baseline or 1) ** (2 if scores.metric == "rmse" else 1)
        for measure, scores in zip(measures, targets, strict=True)
    ]

    def among(chosen: np.ndarray) -> np.ndarray:
        return np.mean([measure.among(chosen) / scale for measure, scale in zip(measures, scales, strict=True)], axis=0)

    losses = among(np.full(len(targets[0].losses), True))
    return Measure(float(losses.mean()), 1.0, losses, among)
