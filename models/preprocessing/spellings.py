"""How a column's values were read for training, as TensorFlow ops, so that an export reads them in the same way."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from tpuline.data.categories import FULL_WIDTH, PLAIN, SPACES, WIDENING, Categories, Rewrites, markers_of, sentinels_of
from tpuline.job.documents.manifest import Column
from tpuline.job.spelling import SERIAL_OF_1970, SERIALS, UNIX_UNIT_STARTS, UNIX_UNITS
from tpuline.models.preprocessing.columnwise import Lookup, by_kind
from tpuline.models.preprocessing.preprocess import Raw

NOT_FOUND = "\0"
TRIM: Rewrites = [(f"^[{SPACES}]+|[{SPACES}]+$", "")]


class Speller:
    """Gives each value as the training records would hold it. `data.trained` is its counterpart for files."""

    def __init__(self, columns: Sequence[Column], numbers: Lookup | None) -> None:
        """`numbers` is the preprocessor's table, if that has all of each category's values."""
        self.columns = columns
        coded = [column for column in columns if column.type == "category"]
        self.known = numbers or Lookup.numbering({column.name: column.vocabulary for column in coded})
        self.loose = Lookup({column.name: Categories(column).loose for column in coded}, NOT_FOUND)
        self.tables = [*self.known.tables, *self.loose.tables]

    def __call__(self, raw: Raw) -> Raw:
        spelt = [column for column in self.columns if column.type in ("category", "text", "time") or _sentinels(column)]
        return {**raw, **by_kind(spelt, raw, _rules, self._spelled)}

    def _spelled(self, columns: list[Column], values: tf.Tensor) -> tf.Tensor:
        first = columns[0]
        if first.type == "category":
            usual = tf.reduce_all((self.known(columns, values) >= 0) | (values == ""))
            return tf.cond(usual, lambda: values, lambda: tf.ensure_shape(self._found(columns, values), values.shape))
        if first.type == "text":
            words = tf.strings.lower(trimmed := _rewritten(values, TRIM), "utf-8")
            return tf.where(tf.reduce_any(words[..., None] == ["", *markers_of(first)], axis=-1), "", trimmed)
        if first.type == "time":
            if first.special == "serials":
                days = (values >= SERIALS[0]) & (values <= SERIALS[1])
                values = tf.where(days, tf.round((values - SERIAL_OF_1970) * 86400), values)
            places = tf.reduce_sum(tf.cast(abs(values)[..., None] >= np.array(UNIX_UNIT_STARTS), tf.float64), axis=-1)
            if unit := first.spelling.unit:
                places = tf.sign(places) * UNIX_UNITS.index(unit)
            return tf.floor(values / 1000**places)
        marked = values[..., None] == np.array(_sentinels(first))
        return tf.where(tf.reduce_any(marked, axis=-1), tf.constant(math.nan, tf.float64), values)

    def _found(self, columns: list[Column], values: tf.Tensor) -> tf.Tensor:
        """As `Categories.find` does."""

        def exactly(texts: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
            return tf.where(self.known(columns, texts) >= 0, texts, otherwise)

        def loosely(words: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
            return tf.where((found := self.loose(columns, words)) == NOT_FOUND, otherwise, found)

        codes = tf.strings.unicode_decode(tf.reshape(values, [-1]), "UTF-8")
        wide = (codes >= FULL_WIDTH.start) & (codes < FULL_WIDTH.stop)
        narrow = tf.strings.unicode_encode(codes - WIDENING * tf.cast(wide, tf.int32), "UTF-8")
        plain = _rewritten(tf.strings.lower(tf.reshape(narrow, tf.shape(values)), "utf-8"), PLAIN)
        plain = tf.ensure_shape(plain, values.shape)
        number = _rewritten(plain, Categories(columns[0]).digits)
        return exactly(values, exactly(_rewritten(values, TRIM), loosely(plain, loosely(number, number))))


def _rules(column: Column) -> Hashable:
    """All that says how it is read, beside a category's own values."""
    return column.type, column.special, column.spelling.unit, column.spelling.decimal, *markers_of(column)


def _sentinels(column: Column) -> list[float]:
    return [] if column.type == "image" or column.length > 1 else sentinels_of(markers_of(column))


def _rewritten(texts: tf.Tensor, rewrites: Rewrites) -> tf.Tensor:
    for pattern, replacement in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts
