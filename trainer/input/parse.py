"""Parses a batch of tf.train.Example records into raw columns."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tpuline.job.manifest import Column
from tpuline.trainer.preprocess import Raw

NO_INTEGER = -(2**63)


def parse(records: tf.Tensor, columns: Sequence[Column]) -> Raw:
    # By position: a name would become part of an op's, and may hold any character.
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=records,
        names=tf.constant([], tf.string),
        dense_keys=[column.name for column in columns],
        dense_defaults=[_absent(column) for column in columns],
        dense_shapes=[[None]] * len(columns),
        sparse_keys=tf.constant([], tf.string),
        num_sparse=0,
        sparse_types=[],
        ragged_keys=tf.constant([], tf.string),
        ragged_value_types=[],
        ragged_split_types=[],
    ).dense_values
    return {column.name: _raw(column, values) for column, values in zip(columns, parsed, strict=True)}


def _absent(column: Column) -> tf.Tensor:
    if column.type in ("integer", "time") or column.numbered:
        return tf.constant(NO_INTEGER, tf.int64)
    return tf.constant(math.nan if column.type == "float" else "")


def _raw(column: Column, values: tf.Tensor) -> tf.Tensor:
    # The parser pads each list to the batch's longest, which is empty if every value is missing.
    values = tf.pad(values, [[0, 0], [0, column.length]], constant_values=_absent(column))
    values = values[:, 0] if column.length == 1 else values[:, : column.length]
    if column.numbered:
        return tf.where(values == NO_INTEGER, "", tf.strings.as_string(values))
    if values.dtype == tf.int64:
        return tf.where(values == NO_INTEGER, tf.constant(math.nan, tf.float64), tf.cast(values, tf.float64))
    return values if values.dtype == tf.string else tf.cast(values, tf.float64)
