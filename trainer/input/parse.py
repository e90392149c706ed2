"""Parses a batch of tf.train.Example records into raw columns."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tpuline.job.documents.manifest import REST, Column
from tpuline.job.documents.panel import NO_INTEGER
from tpuline.models.preprocessing.columnwise import grouped
from tpuline.models.preprocessing.preprocess import Raw


def parse(records: tf.Tensor, columns: Sequence[Column]) -> Raw:
    """A list that is too short or absent is filled with missing values."""
    stored, raw = _with_rests(columns), dict[str, tf.Tensor]()
    values, splits = _parse(records, stored)
    for group in grouped(stored, lambda column: (*_absent(column), column.numbered, column.length)):
        first, names = group[0], [column.name for column in group]
        ends = tf.stack([splits[name] for name in names])
        lists = tf.RaggedTensor.from_row_lengths(
            tf.concat([values[name] for name in names], 0), tf.reshape(ends[:, 1:] - ends[:, :-1], [-1]), validate=False
        )
        filled = _raw(first, lists.to_tensor(tf.constant(*_absent(first)), shape=[None, first.length]))
        shape = [len(names), -1, first.length][: 2 if first.length == 1 else 3]
        raw.update(zip(names, tf.unstack(tf.reshape(filled, shape)), strict=True))
    return _summed(columns, raw)


def parse_lists(records: tf.Tensor, columns: Sequence[Column]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Of records whose lists are equally long in every column: the lists end to end, and each record's length."""
    values, splits = _parse(records, stored := _with_rests(columns))
    ends = splits[columns[0].name]
    return _summed(columns, {each.name: _raw(each, values[each.name]) for each in stored}), ends[1:] - ends[:-1]


def _with_rests(columns: Sequence[Column]) -> list[Column]:
    return [*columns, *(Column(name=column.name + REST, type="float") for column in columns if column.precise)]


def _summed(columns: Sequence[Column], raw: Raw) -> dict[str, tf.Tensor]:
    return {each.name: raw[each.name] + raw[each.name + REST] if each.precise else raw[each.name] for each in columns}


def _parse(records: tf.Tensor, columns: Sequence[Column]) -> tuple[Raw, Raw]:
    """By column: its lists end to end, and where each record's begins and ends."""
    # By position: a name would become part of an op's, and may hold any character.
    names, none = [column.name for column in columns], tf.constant([], tf.string)
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=records,
        names=none,
        dense_keys=none,
        dense_defaults=[],
        dense_shapes=[],
        sparse_keys=none,
        num_sparse=0,
        sparse_types=[],
        ragged_keys=tf.constant(names, tf.string),
        ragged_value_types=[_absent(column)[1] for column in columns],
        ragged_split_types=[tf.int64] * len(columns),
    )
    return dict(zip(names, parsed.ragged_values, strict=True)), dict(zip(names, parsed.ragged_row_splits, strict=True))


def _absent(column: Column) -> tuple[Any, tf.DType]:
    if column.type in ("integer", "time") or column.numbered:
        return NO_INTEGER, tf.int64
    return (math.nan, tf.float32) if column.type == "float" else ("", tf.string)


def _raw(column: Column, values: tf.Tensor) -> tf.Tensor:
    if column.numbered:
        return tf.where(values == NO_INTEGER, "", tf.strings.as_string(values))
    if values.dtype == tf.int64:
        return tf.where(values == NO_INTEGER, tf.constant(math.nan, tf.float64), tf.cast(values, tf.float64))
    return values if values.dtype == tf.string else tf.cast(values, tf.float64)
