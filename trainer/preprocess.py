"""From raw values to a model's inputs, and from its outputs back. Training and the export both use this one."""

import math
from collections.abc import Mapping

import tensorflow as tf

from tpuline.job.manifest import Column, Manifest
from tpuline.trainer.spec import categories, cycles, width

Raw = Mapping[str, tf.Tensor]
"""By column: numbers and times as float64, NaN where missing; categories and encoded images as strings."""

HOST = "/device:CPU:0"


def inputs_of(manifest: Manifest) -> list[Column]:
    """The columns that reach the model. Where there is an image, it alone does."""
    columns = [manifest.column(name) for name in (["text"] if manifest.task == "language" else manifest.features)]
    return [column for column in columns if column.type == "image"][:1] or columns


def raw_dtype(column: Column) -> tf.DType:
    return tf.float64 if column.type in ("float", "integer", "time") else tf.string


def code_points(text: tf.Tensor) -> tf.RaggedTensor:
    return tf.strings.unicode_decode(text, "UTF-8")


class Preprocessor:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.inputs = inputs_of(manifest)
        self.target = manifest.column(manifest.target) if manifest.target and manifest.task != "language" else None
        self.predicts_change = manifest.kind == "timeseries" and manifest.target in manifest.features
        """Whether the model learns the step from the target's last value, which a level cannot outgrow."""
        with tf.device(HOST):
            self.tables = {column.name: self._table(column) for column in self.inputs if column.vocabulary}
            if self.target and self.target.vocabulary:
                self.tables[self.target.name] = _numbering(self.target.vocabulary, -1)

    def encode(self, raw: Raw) -> tf.Tensor:
        """Row by row, so a window can be cut before or after, and compact: `widen` makes the model's input of it.

        A text comes as code points.
        """
        first = self.inputs[0]
        if self.manifest.task == "language":
            return self.tables[first.name].lookup(raw[first.name])
        if self.manifest.image_shape:
            return _pixels(raw[first.name], *self.manifest.image_shape)
        return tf.concat([self._column(column, raw[column.name]) for column in self.inputs], axis=-1)

    def widen(self, encoded: tf.Tensor) -> tf.Tensor:
        """As the model takes it: float32 or int32."""
        if self.manifest.image_shape:
            return tf.cast(encoded, tf.float32) / 255
        if not any(column.type == "category" for column in self.inputs):
            return encoded
        parts = tf.split(encoded, [_encoded_width(column) for column in self.inputs], axis=-1)
        return tf.concat([_one_hot(*each) for each in zip(self.inputs, parts, strict=True)], axis=-1)

    @property
    def row_bytes(self) -> int:
        """Of an encoded row."""
        shape = self.manifest.image_shape
        return math.prod(shape) if shape else 4 * sum(map(_encoded_width, self.inputs))

    def truth(self, raw: Raw) -> tf.Tensor:
        """The target as float64: its value or its class's number, and NaN where it has none."""
        assert self.target
        values = raw[self.target.name]
        if self.manifest.task == "regression":
            return values
        classes = tf.cast(self.tables[self.target.name].lookup(values), tf.float64)
        return tf.where(classes < 0, tf.constant(math.nan, tf.float64), classes)

    def last_known(self, history: tf.Tensor) -> tf.Tensor:
        """Each window's newest value of the target; where it has none, the training mean."""
        assert self.target
        filled = tf.pad(history, [[0, 0], [1, 0]], constant_values=_float64(self.target.mean))
        places = tf.cast(tf.math.is_finite(filled), tf.int32) * tf.range(tf.shape(filled)[1])
        return tf.gather(filled, tf.reduce_max(places, axis=1), batch_dims=1)

    def to_model_units(self, values: tf.Tensor, history: tf.Tensor | None) -> tf.Tensor:
        assert self.target
        return tf.cast((values - self._origin(history)) / _spread(self.target), tf.float32)

    def to_target_units(self, outputs: tf.Tensor, history: tf.Tensor | None) -> tf.Tensor:
        assert self.target
        return tf.cast(outputs, tf.float64) * _spread(self.target) + self._origin(history)

    def _origin(self, history: tf.Tensor | None) -> tf.Tensor:
        assert self.target
        return self.last_known(history) if self.predicts_change else _float64(self.target.mean)

    def _table(self, column: Column) -> tf.lookup.StaticHashTable:
        if self.manifest.task != "language":
            return _numbering(categories(column), -1)
        commonest = max(range(len(column.counts)), key=column.counts.__getitem__, default=0)
        return _numbering([ord(character) for character in column.vocabulary], commonest)

    def _column(self, column: Column, values: tf.Tensor) -> tf.Tensor:
        """A category becomes its number. A missing number becomes the mean, and a missing time all zeros."""
        values = values[..., None]
        if column.type == "category":
            encoded = tf.cast(self.tables[column.name].lookup(values), tf.float32)
        else:
            # In float64: large numbers that lie close together would be one and the same in float32.
            if column.type == "time":
                angles = values * _float64([2 * math.pi / period for period in cycles(column)])
                scaled = tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1)
            else:
                scaled = (values - _float64(column.mean)) / _spread(column)
            encoded = tf.where(tf.math.is_finite(values), tf.cast(scaled, tf.float32), 0.0)
        return encoded if column.length == 1 else tf.reshape(encoded, [-1, _encoded_width(column)])


def _encoded_width(column: Column) -> int:
    return column.length if column.type == "category" else width(column)


def _one_hot(column: Column, encoded: tf.Tensor) -> tf.Tensor:
    """A missing, rare or unknown category is all zeros. Other columns pass."""
    if column.type != "category":
        return encoded
    rows = tf.gather(tf.eye(len(categories(column)) + 1)[:, 1:], tf.cast(encoded, tf.int32) + 1)
    return tf.reshape(rows, tf.concat([tf.shape(encoded)[:-1], [width(column)]], axis=0))


def _pixels(files: tf.Tensor, height: int, width: int, channels: int) -> tf.Tensor:
    def decode(file: tf.Tensor) -> tf.Tensor:
        # In colour, since TensorFlow reads no GIF as gray.
        image = tf.ensure_shape(tf.io.decode_image(file, 3, expand_animations=False), [None, None, 3])
        return tf.cond(
            tf.reduce_all(tf.shape(image)[:2] == [height, width]),
            lambda: image,
            lambda: tf.saturate_cast(tf.round(tf.image.resize(image, [height, width], antialias=True)), tf.uint8),
        )

    images = tf.ensure_shape(tf.map_fn(decode, files, fn_output_signature=tf.uint8), [None, height, width, 3])
    return tf.image.rgb_to_grayscale(images) if channels == 1 else images


def _numbering(keys: list[str] | list[int], unknown: int) -> tf.lookup.StaticHashTable:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, list(range(len(keys)))), unknown)


def _float64(value: float | list[float] | None) -> tf.Tensor:
    return tf.constant(value or 0, tf.float64)


def _spread(column: Column) -> tf.Tensor:
    return _float64(column.std or 1)
