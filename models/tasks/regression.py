"""A number for each example."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.documents.figure import MAX_POINTS, Figure, Forecast
from tpuline.models.spec import Field
from tpuline.models.tasks.base import Arrays, Task
from tpuline.models.tasks.measures import absolute_errors, measured, squared_errors
from tpuline.models.tasks.one_target import Answered, OneTarget, row_weights
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import tensorflow as tf

    from tpuline.models.preprocessing.signatures import Forward, Reading

ERRORS = {"rmse": squared_errors, "mae": absolute_errors}


class Regression(OneTarget):
    """The model answers in standard deviations from an origin: here, the training mean."""

    name = "regression"
    baseline_name = "the training mean"

    @property
    def metrics(self) -> list[str]:
        return ["rmse", "mae"]

    def target_fields(self) -> dict[str, Field]:
        return {self.target.name: Field((1,), reach=self.reach)}

    @property
    def reach(self) -> tuple[float, float]:
        """Nearly the training values' ends, but not their outliers."""
        low, high = (
            ((end or 0) - (self.target.mean or 0)) / (self.target.std or 1)
            for end in (self.target.min, self.target.max)
        )
        return max(0.9 * low, -1.5), min(0.9 * high, 1.5)

    def targets(self, encoded: Arrays, truth: np.ndarray) -> Arrays:
        values, history = self.split(truth)
        scaled = (values - np.asarray(self.origin(history))) / (self.target.std or 1)
        return {self.target.name: scaled.astype(np.float32)[:, None]}

    def objective(self) -> dict[str, Any]:
        return {"loss": "mean_squared_error"}

    def split(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        """A column of some examples, as the values to predict and those that came before."""
        return values, None

    def origin(self, history: Any) -> Any:
        return self.target.mean or 0.0

    def to_target_units(self, outputs: "tf.Tensor", history: Any) -> "tf.Tensor":
        import tensorflow as tf

        return tf.cast(outputs, tf.float64) * (self.target.std or 1) + self.origin(history)

    def reading(self, forward: "Forward") -> "Reading":
        import tensorflow as tf

        name = self.target.name
        return lambda outputs, raw: {"prediction": self.to_target_units(tf.reshape(outputs, [-1]), raw.get(name))}

    def score_answers(self, batches: Answered, data: Task) -> Scores:
        parts = [[*self.compared(columns, outputs, data), row_weights(columns, data)] for columns, outputs in batches]
        truth, predicted, guess, times, weights = np.hstack(parts)
        shown = Forecast(
            target=self.target.name,
            ordered=bool(self.manifest.window),
            truth=truth[-MAX_POINTS:].tolist(),
            predicted=predicted[-MAX_POINTS:].tolist(),
            times=[int(time) for time in times[-MAX_POINTS:] if not math.isnan(time)],
        )
        measures = {
            metric: measured(metric, losses, truth, predicted, guess, weights) for metric, losses in ERRORS.items()
        }
        return Scores.of(measures, self.baseline_name, Figure(forecast=shown))

    def outcomes_of(self, columns: Arrays, outputs: Arrays) -> Outcomes:
        truth, predicted, *_ = self.compared(columns, outputs, self)
        weights = row_weights(columns, self)
        return Outcomes({metric: (losses(truth, predicted, weights), weights) for metric, losses in ERRORS.items()})

    def compared(self, columns: Arrays, outputs: Arrays, data: Task) -> list[np.ndarray]:
        """Of one batch: the truth, the model's answer, the baseline's, and the time or NaN."""
        truth = columns[self.target.name]
        return [truth, outputs["prediction"], *(np.full(len(truth), value) for value in (data.target.mean, math.nan))]
