"""From raw windows of series to a model's inputs, each scaled by its own past. Training and the export both use it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tpuline.data.series.windows import FUTURE, shape_of
from tpuline.job.documents.manifest import Column
from tpuline.models.preprocessing.columnwise import Lookup, by_kind
from tpuline.models.preprocessing.preprocess import HOST, Raw, raw_dtype
from tpuline.models.preprocessing.window_fields import OBSERVED, SCALED, VARIATION, WindowFields, never_negative, wave
from tpuline.models.spec import INPUT, packed

FLAT = 1e-12
"""Of its level: a window that varies less is constant."""
FLAT_SCALE = 0.1
FARTHEST_TARGET, FARTHEST_FEATURE = 50, 5
"""In scales. After a window that hardly varies, an ordinary value lies at almost any distance."""


@dataclass
class Scaling:
    """Of one column, for each window: (windows, 1)."""

    level: tf.Tensor
    scale: tf.Tensor
    empty: tf.Tensor

    @classmethod
    def of(cls, past: tf.Tensor, column: Column) -> "Scaling":
        """The mean and the standard deviation of what is there. With nothing, those of the training rows."""
        observed, zero = tf.math.is_finite(past), tf.zeros((), tf.float64)
        count = tf.reduce_sum(tf.cast(observed, tf.float64), axis=1, keepdims=True)

        def mean(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.where(observed, values, zero), axis=1, keepdims=True) / count

        level = tf.where(count > 0, mean(past), zero + (column.mean or 0))
        spread = tf.where(count > 0, tf.sqrt(mean(tf.square(past - level))), zero + (column.std or 0))
        flat = FLAT_SCALE * tf.where(level == 0, zero + min(column.std or 1, 1), abs(level))
        return cls(level, tf.where(spread > FLAT * abs(level), spread, flat), count == 0)

    def apply(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast((values - self.level) / self.scale, tf.float32)


class WindowPreprocessor:
    def __init__(self, fields: WindowFields) -> None:
        self.fields, self.manifest, self.features = fields, fields.manifest, fields.features
        self.coded = [column for column in self.features if column.type == "category"]
        with tf.device(HOST):
            self.numbers = Lookup.numbering({column.name: fields.vocabulary(column) for column in self.coded})
        self.tables = self.numbers.tables

    def encode(self, raw: Raw) -> Raw:
        """Step by step, so a window can be cut before or after. A category becomes its index, or 0."""
        return {**raw, **by_kind(self.coded, raw, raw_dtype, lambda *given: self.numbers(*given) + 1)}

    def inputs(self, windows: Raw) -> tuple[Any, dict[str, Scaling]]:
        """What the model takes, and each target's scaling."""
        x, scalings = {}, {}
        for column in self.features:
            name, values = column.name, windows[column.name]
            if column.type == "category":
                x[name] = values
            elif name == self.manifest.time:
                for cycle, period in self.fields.cycles.items():
                    angle = tf.cast(values / period % 1, tf.float32) * math.tau
                    x |= {wave(name, part, cycle): _filled(getattr(tf, part)(angle)) for part in ("sin", "cos")}
            elif name in self.manifest.targets:
                scalings[name] = scaling = Scaling.of(values, column)
                x[name] = _filled(scaling.apply(values))
                x[name + OBSERVED] = tf.cast(tf.math.is_finite(values), tf.float32)
                if never_negative(column):
                    variation = tf.cast(tf.math.divide_no_nan(scaling.scale, scaling.level), tf.float32)[:, 0]
                    x[name + VARIATION] = tf.where(tf.reduce_any(values < 0, axis=1), 0.0, variation)
            else:
                x[name] = _filled(tf.cast((values - (column.mean or 0)) / (column.std or 1), tf.float32))
                if shape_of(self.manifest, name):
                    scaled = Scaling.of(values[:, : self.manifest.window], column).apply(values)
                    x[name + SCALED] = tf.clip_by_value(_filled(scaled), -FARTHEST_FEATURE, FARTHEST_FEATURE)
        return x if self.manifest.named else self._side_by_side(x), scalings

    def batch(self, windows: Mapping[str, np.ndarray]) -> list[Any]:
        """Inputs and targets, from encoded windows with their future. A target that is missing stays NaN."""
        with tf.device(HOST):
            tensors = self._batch(*(windows[name] for name in (*self.manifest.features, FUTURE)))
        return tf.nest.map_structure(np.asarray, tensors)

    @cached_property
    def _batch(self) -> Callable[..., list[Any]]:
        def batch(*tensors: tf.Tensor) -> list[Any]:
            x, scalings = self.inputs(dict(zip(self.manifest.features, tensors, strict=False)))
            y = {}
            for place, name in enumerate(self.manifest.targets):
                scaled = scalings[name].apply(tensors[-1][..., place])
                unknown = scalings[name].empty | tf.math.is_nan(scaled)
                y[name] = tf.where(unknown, math.nan, tf.clip_by_value(scaled, -FARTHEST_TARGET, FARTHEST_TARGET))
            if self.manifest.named:
                return [x, packed(y)]
            return [x, tf.reshape(tf.stack([*y.values()], axis=-1), [-1, self.fields.horizon * len(y)])]

        def encoded(column: Column) -> tf.TensorSpec:
            dtype = tf.int32 if column.type == "category" else raw_dtype(column)
            return tf.TensorSpec([None, *shape_of(self.manifest, column.name)], dtype)

        future = tf.TensorSpec([None, self.fields.horizon, len(self.manifest.targets)], tf.float64)
        return tf.function(batch, [*map(encoded, self.features), future], autograph=False)

    def _side_by_side(self, named: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """One row a step. A single value is repeated, and what is not known ahead is 0 there."""
        steps, parts = self.fields.inputs[INPUT].shape[0], []
        for name, field in self.fields.by_name.items():
            values = named[name]
            values = tf.one_hot(values - 1, field.size - 1) if field.dtype == "int32" else values[..., None]
            if field.shape:
                parts.append(tf.pad(values, [[0, 0], [0, steps - field.shape[0]], [0, 0]]))
            else:
                parts.append(tf.tile(values[:, None], [1, steps, 1]))
        return tf.concat(parts, axis=-1)


def _filled(values: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_finite(values), values, 0.0)
