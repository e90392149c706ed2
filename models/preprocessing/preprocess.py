"""From raw values to a model's named inputs. Training and the export both use this one."""

import math
import os
from collections.abc import Hashable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tpuline.job.data import Named
from tpuline.job.documents.manifest import Column
from tpuline.models.preprocessing.columnwise import Lookup, by_kind, for_each
from tpuline.models.preprocessing.viewing import as_viewed
from tpuline.models.spec import HASHED_WORDS, INPUT, categories, cycles, width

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
        named: Named = False,
    ) -> None:
        self.features, self.targets, self.image_shape, self.named = features, targets, image_shape, named
        vocabularies = {
            column.name: column.vocabulary if named else categories(column)
            for column in features
            if column.type == "category"
        }
        with tf.device(HOST):
            self.numbers = Lookup.numbering(vocabularies | {column.name: column.vocabulary for column in targets})
            self.characters = _characters(features[0]) if features[0].type == "text" else None

    @property
    def tables(self) -> list[tf.lookup.StaticHashTable]:
        return [*self.numbers.tables, *filter(None, [self.characters])]

    def encode(self, raw: Raw) -> Inputs:
        """Row by row, so a window can be cut before or after, and compact until `widen`. Text comes as code points."""
        first = self.features[0]
        if self.characters:
            return {INPUT: self.characters.lookup(raw[first.name])}
        if self.image_shape:
            return {INPUT: _pixels(raw[first.name], first.as_viewed, *self.image_shape)}
        return self._side_by_side(by_kind(self.features, raw, _encoding, self._encoded))

    @property
    def widens(self) -> bool:
        if self.named:
            return self.named != "joined"
        return any(column.type == "category" for column in self.features)

    def widen(self, encoded: Inputs) -> Inputs:
        """With each category as a one-hot vector or, for named inputs, with the columns apart."""
        if not self.widens:
            return encoded
        parts = tf.split(encoded[INPUT], [_encoded_width(column) for column in self.features], axis=-1)
        columns = {column.name: part for column, part in zip(self.features, parts, strict=True)}
        coded = [column for column in self.features if column.type == "category"]
        if self.named:
            return columns | by_kind(coded, columns, _encoding, _indices)
        return self._side_by_side(columns | by_kind(coded, columns, width, _one_hot))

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
        classes = tf.cast(self.numbers([column], values[None])[0], tf.float64)
        return tf.where(classes < 0, tf.constant(math.nan, tf.float64), classes)

    def _side_by_side(self, columns: Raw) -> Inputs:
        return {INPUT: tf.concat([columns[column.name] for column in self.features], axis=-1)}

    def _encoded(self, columns: list[Column], values: tf.Tensor) -> tf.Tensor:
        """A category becomes its number. A missing number becomes the mean, and a missing time all zeros."""
        first, values = columns[0], values[..., None]
        if first.type == "text":
            return tf.reshape(hashed_words(tf.reshape(values, [-1])), [len(columns), -1, HASHED_WORDS])
        if first.type == "category":
            encoded = tf.cast(self.numbers(columns, values), tf.float32)
        else:
            # In float64: large numbers that lie close together would be one and the same in float32.
            if first.type == "time":
                angles = values * np.array([2 * math.pi / period for period in cycles(first)])
                shown = tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1)
            else:
                centred = values - for_each([column.mean or 0 for column in columns], values)
                shown = centred / for_each([column.std or 1 for column in columns], values)
            encoded = tf.where(tf.math.is_finite(values), tf.cast(shown, tf.float32), 0.0)
        return encoded if first.length == 1 else tf.reshape(encoded, [len(columns), -1, _encoded_width(first)])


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


def _characters(column: Column) -> tf.lookup.StaticHashTable | None:
    """An unknown one becomes the commonest. Free text in a table has none."""
    if not column.vocabulary:
        return None
    commonest = max(range(len(column.counts)), key=column.counts.__getitem__, default=0)
    codes = [ord(character) for character in column.vocabulary]
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(codes, list(range(len(codes)))), commonest)


def _encoding(column: Column) -> Hashable:
    """What columns have in common that are encoded together."""
    return "float" if column.type == "integer" else column.type, _encoded_width(column)


def _encoded_width(column: Column) -> int:
    return column.length if column.type == "category" else width(column)


def _indices(columns: list[Column], encoded: tf.Tensor) -> tf.Tensor:
    """A missing, rare or unknown category is 0."""
    return tf.cast(encoded[..., 0] if columns[0].length == 1 else encoded, tf.int32) + 1


def _one_hot(columns: list[Column], encoded: tf.Tensor) -> tf.Tensor:
    """A missing, rare or unknown category is all zeros."""
    rows = tf.gather(tf.eye(len(categories(columns[0])) + 1)[:, 1:], tf.cast(encoded, tf.int32) + 1)
    return tf.reshape(rows, tf.concat([tf.shape(encoded)[:-1], [width(columns[0])]], axis=0))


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
