"""How a column's values were read for training, as TensorFlow ops, so that an export reads them in the same way."""

import math

import numpy as np
import tensorflow as tf

from tpuline.data.categories import FULL_WIDTH, PLAIN, SPACES, WIDENING, Categories, Rewrites, markers_of, sentinels_of
from tpuline.job.manifest import Column
from tpuline.job.spelling import SERIAL_OF_1970, SERIALS, UNIX_UNIT_STARTS, UNIX_UNITS
from tpuline.models.preprocess import numbering

NOT_FOUND = "\0"
TRIM: Rewrites = [(f"^[{SPACES}]+|[{SPACES}]+$", "")]


class Speller:
    """Gives each value as the training records would hold it. `data.trained` is its counterpart for files."""

    def __init__(self, column: Column, numbers: tf.lookup.StaticHashTable | None) -> None:
        """`numbers` is the preprocessor's table, which may have only a category's commonest values."""
        self.column, self.categories, self.tables = column, Categories(column), []
        if column.type == "category":
            whole = numbers is not None and numbers.size() == len(column.vocabulary)
            self.known: tf.lookup.StaticHashTable = numbers if whole else numbering(column.vocabulary, -1)
            pairs = tf.lookup.KeyValueTensorInitializer([*self.categories.loose], [*self.categories.loose.values()])
            self.loose = tf.lookup.StaticHashTable(pairs, NOT_FOUND)
            self.tables = [self.known, self.loose]

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if self.column.type == "category":
            usual = tf.reduce_all(self._is_known(values) | (values == ""))
            return tf.cond(usual, lambda: values, lambda: tf.ensure_shape(self._found(values), values.shape))
        if self.column.type == "text":
            words = tf.strings.lower(trimmed := _rewritten(values, TRIM), "utf-8")
            return tf.where(tf.reduce_any(words[..., None] == ["", *markers_of(self.column)], axis=-1), "", trimmed)
        if self.column.type == "time":
            if self.column.special == "serials":
                days = (values >= SERIALS[0]) & (values <= SERIALS[1])
                values = tf.where(days, tf.round((values - SERIAL_OF_1970) * 86400), values)
            places = tf.reduce_sum(tf.cast(abs(values)[..., None] >= np.array(UNIX_UNIT_STARTS), tf.float64), axis=-1)
            if unit := self.column.spelling.unit:
                places = tf.sign(places) * UNIX_UNITS.index(unit)
            return tf.floor(values / 1000**places)
        sentinels = np.array(sentinels_of(markers_of(self.column)))
        if self.column.type == "image" or self.column.length > 1 or not len(sentinels):
            return values
        marked = values[..., None] == np.append(sentinels, sentinels.clip(-3e38, 3e38).astype(np.float32))
        return tf.where(tf.reduce_any(marked, axis=-1), tf.constant(math.nan, tf.float64), values)

    def _is_known(self, values: tf.Tensor) -> tf.Tensor:
        return self.known.lookup(values) >= 0

    def _found(self, values: tf.Tensor) -> tf.Tensor:
        """As `Categories.find` does."""
        codes = tf.strings.unicode_decode(tf.reshape(values, [-1]), "UTF-8")
        wide = (codes >= FULL_WIDTH.start) & (codes < FULL_WIDTH.stop)
        narrow = tf.strings.unicode_encode(codes - WIDENING * tf.cast(wide, tf.int32), "UTF-8")
        plain = _rewritten(tf.strings.lower(tf.reshape(narrow, tf.shape(values)), "utf-8"), PLAIN)
        number, trimmed = _rewritten(plain, self.categories.digits), _rewritten(values, TRIM)
        found = self._loosely(plain, self._loosely(number, number))
        return tf.where(self._is_known(values), values, tf.where(self._is_known(trimmed), trimmed, found))

    def _loosely(self, words: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
        found = self.loose.lookup(words)
        return tf.where(found == NOT_FOUND, otherwise, found)


def _rewritten(texts: tf.Tensor, rewrites: Rewrites) -> tf.Tensor:
    for pattern, replacement in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts
