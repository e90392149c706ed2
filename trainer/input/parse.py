"""Parses a batch of tf.train.Example records into raw columns."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tpuline.job.manifest import REST, Column
from tpuline.job.panel import NO_INTEGER
from tpuline.models.preprocess import Raw


def parse(records: tf.Tensor, columns: Sequence[Column]) -> Raw:
    stored = _with_rests(columns)
    parsed = zip(stored, _parse(records, dense=stored).dense_values, strict=True)
    return _summed(columns, {column.name: _raw(column, _fitted(column, values)) for column, values in parsed})


def parse_lists(records: tf.Tensor, columns: Sequence[Column]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Of records whose lists are equally long in every column: the lists end to end, and each record's length."""
    parsed = _parse(records, ragged=(stored := _with_rests(columns)))
    raw = {column.name: _raw(column, values) for column, values in zip(stored, parsed.ragged_values, strict=True)}
    return _summed(columns, raw), parsed.ragged_row_splits[0][1:] - parsed.ragged_row_splits[0][:-1]


def _with_rests(columns: Sequence[Column]) -> list[Column]:
    return [*columns, *(Column(name=column.name + REST, type="float") for column in columns if column.precise)]


def _summed(columns: Sequence[Column], raw: Raw) -> dict[str, tf.Tensor]:
    return {each.name: raw[each.name] + raw[each.name + REST] if each.precise else raw[each.name] for each in columns}


def _parse(records: tf.Tensor, dense: Sequence[Column] = (), ragged: Sequence[Column] = ()) -> Any:
    # By position: a name would become part of an op's, and may hold any character.
    return tf.raw_ops.ParseExampleV2(
        serialized=records,
        names=tf.constant([], tf.string),
        dense_keys=tf.constant([column.name for column in dense], tf.string),
        dense_defaults=[_absent(column) for column in dense],
        dense_shapes=[[None]] * len(dense),
        sparse_keys=tf.constant([], tf.string),
        num_sparse=0,
        sparse_types=[],
        ragged_keys=tf.constant([column.name for column in ragged], tf.string),
        ragged_value_types=[_absent(column).dtype for column in ragged],
        ragged_split_types=[tf.int64] * len(ragged),
    )


def _absent(column: Column) -> tf.Tensor:
    if column.type in ("integer", "time") or column.numbered:
        return tf.constant(NO_INTEGER, tf.int64)
    return tf.constant(math.nan if column.type == "float" else "")


def _fitted(column: Column, values: tf.Tensor) -> tf.Tensor:
    # The parser pads each list to the batch's longest, which is empty if every value is missing.
    values = tf.pad(values, [[0, 0], [0, column.length]], constant_values=_absent(column))
    return values[:, 0] if column.length == 1 else values[:, : column.length]


def _raw(column: Column, values: tf.Tensor) -> tf.Tensor:
    if column.numbered:
        return tf.where(values == NO_INTEGER, "", tf.strings.as_string(values))
    if values.dtype == tf.int64:
        return tf.where(values == NO_INTEGER, tf.constant(math.nan, tf.float64), tf.cast(values, tf.float64))
    return values if values.dtype == tf.string else tf.cast(values, tf.float64)
