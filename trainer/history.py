"""A run's figures so far. They travel in its checkpoints, so a resumed run draws the same curves."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from tpuline.job.base import Part
from tpuline.job.documents.node import Curves

POINTS = 500
VALIDATED = ["loss", "task_loss"]


class Point(Part):
    """The figures of the `count` steps up to `step`, summed."""

    step: int
    count: int = 1
    sums: list[float]
    time: float

    @property
    def loss(self) -> float:
        return self.sums[0] / self.count

    @property
    def task_loss(self) -> float:
        """Of a validation, which holds it after the model's own loss if the two may differ."""
        return self.sums[-1]


class History(Part):
    train: list[Point] = []
    validation: list[Point] = []
    best: int | None = None
    """Which validation had the lowest loss."""

    @property
    def step(self) -> int:
        return self.train[-1].step if self.train else 0

    @property
    def stale(self) -> int:
        """Validations since the best one."""
        return 0 if self.best is None else len(self.validation) - 1 - self.best

    def add_steps(self, rows: np.ndarray, total: int) -> None:
        span = math.ceil(total / POINTS)
        while len(rows):
            if self.step % span == 0:
                self.train.append(Point(step=self.step, count=0, sums=[0.0] * rows.shape[1], time=0))
            point = self.train[-1]
            taken, rows = rows[: span - point.step % span], rows[span - point.step % span :]
            # Added one by one, so that the sum does not depend on where calls began and ended.
            point.sums = np.vstack([point.sums, taken]).cumsum(axis=0)[-1].tolist()
            point.step, point.count, point.time = point.step + len(taken), point.count + len(taken), time.time()

    def add_validation(self, loss: float, *task_loss: float) -> bool:
        """True when it is the best so far."""
        if self.best is None or loss < self.validation[self.best].loss:
            self.best = len(self.validation)
        self.validation.append(Point(step=self.step, sums=[loss, *task_loss], time=time.time()))
        return self.stale == 0

    def snapshot(self) -> "History":
        """A copy that later steps leave alone. Only the last point is ever changed."""
        train = self.train[:-1] + [point.model_copy() for point in self.train[-1:]]
        return self.model_copy(update={"train": train, "validation": self.validation.copy()})

    def curves(self) -> Curves:
        return Curves(
            train=[(point.step, point.loss) for point in self.train],
            validation=[(point.step, point.loss) for point in self.validation],
            best_step=None if self.best is None else self.validation[self.best].step,
        )

    def write_tensorboard(self, names: list[str], folder: Path) -> None:
        for split, points in (("train", self.train), ("validation", self.validation)):
            if points:
                (folder / split).mkdir(parents=True)
                with tf.io.TFRecordWriter(str(folder / split / "events.out.tfevents.tpuline")) as writer:
                    for event in _events(names if points is self.train else VALIDATED, points):
                        writer.write(event.SerializeToString())


def _events(names: list[str], points: list[Point]) -> Iterator[tf.compat.v1.Event]:
    yield tf.compat.v1.Event(wall_time=points[0].time, file_version="brain.Event:2")
    for point in points:
        event = tf.compat.v1.Event(wall_time=point.time, step=point.step)
        for name, total in zip(names, point.sums, strict=False):
            event.summary.value.add(tag=name, simple_value=total / point.count)
        yield event
