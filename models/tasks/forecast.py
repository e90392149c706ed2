"""The value that follows a window of a series."""

import math
from typing import Any

import numpy as np

from tpuline.models.tasks.base import Arrays, Task
from tpuline.models.tasks.regression import Regression


class Forecast(Regression):
    baseline_name = "the last known value"

    def fits(self) -> bool:
        return super().fits() and self.manifest.kind == "timeseries"

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[:, -1], values[:, :-1]

    def origin(self, history: Any) -> Any:
        """A model that sees the target learns the step from its last value, which a level cannot outgrow."""
        if self.target.name in self.manifest.features:
            return last_known(history, self.target.mean)
        return super().origin(history)

    @property
    def reach(self) -> tuple[float, float]:
        """A step may go either way, and may well be small."""
        return (-0.2, 0.2) if self.target.name in self.manifest.features else super().reach

    def asked(self, columns: Arrays) -> Arrays:
        return {name: self.split(values)[1] for name, values in columns.items()}

    def compared(self, columns: Arrays, outputs: Arrays, data: Task) -> list[np.ndarray]:
        (truth, history), time = self.split(columns[self.target.name]), data.manifest.time
        dated = time and data.manifest.column(time).type == "time"
        times = self.split(columns[str(time)])[0] if dated else np.full(len(truth), math.nan)
        return [truth, outputs["prediction"], np.asarray(last_known(history, data.target.mean)), times]


def last_known(history: Any, otherwise: float | None) -> Any:
    """Each window's newest value. In TensorFlow, since the export computes it too."""
    import tensorflow as tf

    from tpuline.models.preprocessing.preprocess import HOST

    with tf.device(HOST if tf.executing_eagerly() else None):
        filled = tf.pad(history, [[0, 0], [1, 0]], constant_values=tf.constant(otherwise or 0, tf.float64))
        places = tf.cast(tf.math.is_finite(filled), tf.int32) * tf.range(tf.shape(filled)[1])
        return tf.gather(filled, tf.reduce_max(places, axis=1), batch_dims=1)
