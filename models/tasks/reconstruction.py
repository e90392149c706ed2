"""Data with no target: the model gives its input back, and the error says how unusual an example is."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.documents.figure import Figure
from tpuline.job.errors import BadInput, suggest
from tpuline.job.schema import Job
from tpuline.models.spec import Field
from tpuline.models.tasks.base import Answer, Arrays, Examples, Served, Task
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.models.preprocessing.preprocess import Raw
    from tpuline.models.preprocessing.signatures import Signature

MAX_SAMPLES = 1024
SAMPLE_BATCHES = 256
NEEDS_A_TARGET = "Set data.target, or put images in one folder a class."


class Reconstruction(Task):
    name = "unlabelled"

    def check(self, job: Job) -> None:
        if self.manifest.kind == "images" and job.model and job.model.recipe == "cnn":
            raise BadInput("data.source: the images have no labels. Put each class's images in a folder of its own.")
        if self.manifest.image_shape is None:
            raise BadInput(f"data.target: name the column to predict. {suggest('', self.manifest.features)}")
        super().check(job)

    def target_fields(self) -> dict[str, Field]:
        return {}

    def targets(self, encoded: Arrays, truth: None) -> Arrays:
        return {}

    def objective(self) -> dict[str, Any]:
        raise BadInput(f"This recipe needs something to predict. {NEEDS_A_TARGET}")

    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        import tensorflow as tf

        from tpuline.models.preprocessing.signatures import Forward

        forward = Forward(model, self.spec, self.preprocessor)

        def answer(raw: "Raw") -> dict[str, tf.Tensor]:
            x = forward.encode(raw)
            outputs = forward.outputs(x)
            if not outputs.shape[1:].is_compatible_with(self.spec.input_shape):
                raise BadInput(
                    "The data has no target, so the model must give back its input's shape, or hold a `generator`. "
                    + NEEDS_A_TARGET
                )
            return {"output": outputs, "error": tf.reduce_mean(tf.square(outputs - x), list(range(1, x.shape.rank)))}

        return forward.by_column(answer, self.manifest.window)

    def score(self, served: Served, examples: Examples) -> Scores:
        batches = (columns for columns, _ in examples.raw("test", self.scoring_batch))
        if self.manifest.window:
            batches = ({name: values[:, :-1] for name, values in columns.items()} for columns in batches)
        losses = np.concatenate([served(columns)["error"] for columns in batches])
        baseline = self.baseline(examples)
        return Scores("loss", float(losses.mean()), baseline, "the mean training example", losses, Figure())

    def outcomes(self, served: Served, columns: Arrays, added: np.ndarray) -> Outcomes:
        asked = {name: values[:, :-1] for name, values in columns.items()} if self.manifest.window else columns
        return Outcomes({"loss": (served(asked)["error"], added)})

    def answers(self, outputs: Arrays) -> list[Answer]:
        return [{"error": value} for value in outputs["error"].tolist()]

    def baseline(self, examples: Examples) -> float:
        batches = max(1, min(MAX_SAMPLES // self.scoring_batch, SAMPLE_BATCHES))
        mean = examples.sample(batches * self.scoring_batch).mean(axis=0)
        return float(self.distances(examples, mean.reshape(1, -1)).mean())

    def distances(self, examples: Examples, candidates: np.ndarray) -> np.ndarray:
        """The mean squared difference between each test input and the candidate nearest to it."""
        return np.concatenate([nearest(batch, candidates) for batch in examples.inputs("test", self.scoring_batch)])


def nearest(inputs: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    x, lengths = inputs.reshape(-1, candidates.shape[1]), np.einsum("ij,ij->i", candidates, candidates)
    return np.square(x - candidates[np.argmin(lengths - 2 * x @ candidates.T, axis=1)]).mean(axis=1)
