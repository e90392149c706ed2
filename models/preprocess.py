"""From raw values to a model's named inputs. Training and the export both use this one."""

import math
import os
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tpuline.job.manifest import Column
from tpuline.models.spec import HASHED_WORDS, INPUT, categories, cycles, width
from tpuline.models.viewing import as_viewed

Raw = Mapping[str, tf.Tensor]
"""By column: numbers and times as float64, NaN where missing; categories and encoded images as strings."""
Inputs = Mapping[str, tf.Tensor]
"""By the names of `Spec.inputs`."""

HOST = "/device:CPU:0"


def raw_dtype(column: Column) -> tf.DType:
    return tf.float64 if column.type in ("float", "integer", "time") else tf.string


def code_points(text: tf.Tensor) -> tf.RaggedTensor:
    return tf.strings.unicode_decode(text, "UTF-8")


def scaled(x: Any) -> Any:
    """Pixels travel as bytes, and become numbers from 0 to 1 on the device. Other inputs pass."""
    return keras.ops.cast(x, "float32") / 255 if keras.backend.standardize_dtype(x.dtype) == "uint8" else x


class Preprocessor:
    def __init__(
        self,
        features: list[Column],
        targets: list[Column],
        image_shape: tuple[int, int, int] | None,
        named: bool = False,
    ) -> None:
        self.features, self.targets, self.image_shape, self.named = features, targets, image_shape, named
        with tf.device(HOST):
            self.tables = {column.name: _table(column, named) for column in features if column.vocabulary}
            self.tables |= {column.name: numbering(column.vocabulary, -1) for column in targets if column.vocabulary}

    def encode(self, raw: Raw) -> Inputs:
        """Row by row, so a window can be cut before or after, and compact until `widen`. Text comes as code points."""
        first = self.features[0]
        if first.type == "text" and first.vocabulary:
            return {INPUT: self.tables[first.name].lookup(raw[first.name])}
        if self.image_shape:
            return {INPUT: _pixels(raw[first.name], first.as_viewed, *self.image_shape)}
        return {INPUT: tf.concat([self._column(column, raw[column.name]) for column in self.features], axis=-1)}

    @property
    def widens(self) -> bool:
        return self.named or any(column.type == "category" for column in self.features)

    def widen(self, encoded: Inputs) -> Inputs:
        """With each category as a one-hot vector or, for named inputs, with the columns apart."""
        if not self.widens:
            return encoded
        parts = tf.split(encoded[INPUT], [_encoded_width(column) for column in self.features], axis=-1)
        columns = zip(self.features, parts, strict=True)
        if self.named:
            return {column.name: _index(column, part) for column, part in columns}
        return {INPUT: tf.concat([_one_hot(column, part) for column, part in columns], axis=-1)}

    @property
    def row_bytes(self) -> int:
        """Of an encoded row."""
        return math.prod(self.image_shape) if self.image_shape else 4 * sum(map(_encoded_width, self.features))

    def truth(self, raw: Raw) -> tf.Tensor:
        """Each target as float64, side by side: its value or its class's number, and NaN where it has none."""
        each = [self._truth(column, raw[column.name]) for column in self.targets]
        return each[0] if len(each) == 1 else tf.stack(each, axis=-1)

    def _truth(self, column: Column, values: tf.Tensor) -> tf.Tensor:
        if column.type != "category":
            return values
        classes = tf.cast(self.tables[column.name].lookup(values), tf.float64)
        return tf.where(classes < 0, tf.constant(math.nan, tf.float64), classes)

    def _column(self, column: Column, values: tf.Tensor) -> tf.Tensor:
        """A category becomes its number. A missing number becomes the mean, and a missing time all zeros."""
        if column.type == "text":
            return hashed_words(values)
        values = values[..., None]
        if column.type == "category":
            encoded = tf.cast(self.tables[column.name].lookup(values), tf.float32)
        else:
            # In float64: large numbers that lie close together would be one and the same in float32.
            if column.type == "time":
                angles = values * _float64([2 * math.pi / period for period in cycles(column)])
                shown = tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1)
            else:
                shown = (values - _float64(column.mean)) / _float64(column.std or 1)
            encoded = tf.where(tf.math.is_finite(values), tf.cast(shown, tf.float32), 0.0)
        return encoded if column.length == 1 else tf.reshape(encoded, [-1, _encoded_width(column)])


class Tokenised(Preprocessor):
    """For a pretrained model, whose own tokenizer has done the work. Only the tokens' weights are not whole numbers."""

    def encode(self, raw: Raw) -> Inputs:
        return {name: tf.cast(values, tf.float32 if name == "weights" else tf.int32) for name, values in raw.items()}

    @property
    def row_bytes(self) -> int:
        return 4 * sum(column.length for column in self.features)


def hashed_words(texts: tf.Tensor) -> tf.Tensor:
    """Which of HASHED_WORDS buckets each text has a word in, as a vector of length 1."""
    # A symbol is a word, and so is each character of a script that has no spaces.
    spaced = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), r"[\pS\pP\p{Han}\p{Hiragana}\p{Thai}]", r" \0 ")
    buckets = tf.strings.to_hash_bucket_fast(tf.strings.split(spaced), HASHED_WORDS)
    places = tf.stack([buckets.value_rowids(), buckets.flat_values], axis=1)
    counts = tf.scatter_nd(places, tf.ones_like(places[:, 0], tf.float32), [buckets.nrows(), HASHED_WORDS])
    return tf.math.l2_normalize(tf.sign(counts), axis=1)


def _table(column: Column, whole: bool) -> tf.lookup.StaticHashTable:
    if column.type != "text":
        return numbering(column.vocabulary if whole else categories(column), -1)
    commonest = max(range(len(column.counts)), key=column.counts.__getitem__, default=0)
    return numbering([ord(character) for character in column.vocabulary], commonest)


def _encoded_width(column: Column) -> int:
    return column.length if column.type == "category" else width(column)


def _index(column: Column, encoded: tf.Tensor) -> tf.Tensor:
    """A missing, rare or unknown category is 0. Other columns pass."""
    if column.type != "category":
        return encoded
    return tf.cast(encoded[..., 0] if column.length == 1 else encoded, tf.int32) + 1


def _one_hot(column: Column, encoded: tf.Tensor) -> tf.Tensor:
    """A missing, rare or unknown category is all zeros. Other columns pass."""
    if column.type != "category":
        return encoded
    rows = tf.gather(tf.eye(len(categories(column)) + 1)[:, 1:], tf.cast(encoded, tf.int32) + 1)
    return tf.reshape(rows, tf.concat([tf.shape(encoded)[:-1], [width(column)]], axis=0))


def _pixels(files: tf.Tensor, viewed: bool, height: int, width: int, channels: int) -> tf.Tensor:
    def decode(file: tf.Tensor) -> tf.Tensor:
        # In colour, since TensorFlow reads no GIF as gray.
        image = as_viewed(file) if viewed else tf.io.decode_image(file, 3, expand_animations=False)
        image = tf.ensure_shape(image, [None, None, 3])
        return tf.cond(
            tf.reduce_all(tf.shape(image)[:2] == [height, width]),
            lambda: image,
            lambda: tf.saturate_cast(tf.round(tf.image.resize(image, [height, width], antialias=True)), tf.uint8),
        )

    images = tf.map_fn(decode, files, fn_output_signature=tf.uint8, parallel_iterations=4 * (os.cpu_count() or 1))
    images = tf.ensure_shape(images, [None, height, width, 3])
    return tf.image.rgb_to_grayscale(images) if channels == 1 else images


def numbering(keys: list[str] | list[int], unknown: int) -> tf.lookup.StaticHashTable:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, list(range(len(keys)))), unknown)


def _float64(value: float | list[float] | None) -> tf.Tensor:
    return tf.constant(value or 0, tf.float64)
