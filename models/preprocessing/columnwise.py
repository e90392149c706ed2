"""Columns of one type as one tensor. With ops of its own for each, a wide table's graph takes minutes to build."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tpuline.job.documents.manifest import Column


def grouped(columns: Iterable[Column], kind: Callable[[Column], Hashable]) -> list[list[Column]]:
    groups = defaultdict(list)
    for column in columns:
        groups[kind(column)].append(column)
    return list(groups.values())


def by_kind(
    columns: Iterable[Column],
    tensors: Mapping[str, tf.Tensor],
    kind: Callable[[Column], Hashable],
    function: Callable[[list[Column], tf.Tensor], tf.Tensor],
) -> dict[str, tf.Tensor]:
    """Calls `function` once for the columns of each kind and shape, with their tensors stacked on a first axis."""
    results: dict[str, tf.Tensor] = {}
    for group in grouped(columns, lambda column: (kind(column), *tensors[column.name].shape[1:])):
        names = [column.name for column in group]
        stacked = function(group, tf.stack([tensors[name] for name in names]))
        results.update(zip(names, tf.unstack(stacked, len(names)), strict=True))
    return results


def for_each(constants: Sequence[Any], stacked: tf.Tensor) -> tf.Tensor:
    """A constant for each of the stacked columns."""
    return tf.constant(constants, stacked.dtype, [len(constants), *[1] * (stacked.shape.rank - 1)])


class Lookup:
    """A table for each of many columns, in one. A key begins with its column's number."""

    def __init__(self, tables: Mapping[str, Mapping[str, Any]], unknown: int | str) -> None:
        self.marks = {name: f"{number} " for number, name in enumerate(tables)}
        keys = [self.marks[name] + key for name, table in tables.items() for key in table]
        values = [value for table in tables.values() for value in table.values()]
        self.unknown, self.tables = unknown, []
        if keys:  # TensorFlow has no empty table.
            self.tables.append(tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), unknown))

    @classmethod
    def numbering(cls, vocabularies: Mapping[str, Sequence[str]]) -> "Lookup":
        """It gives a value's place in its vocabulary, or -1."""
        return cls({name: dict(zip(each, range(len(each)), strict=True)) for name, each in vocabularies.items()}, -1)

    def __call__(self, columns: Sequence[Column], stacked: tf.Tensor) -> tf.Tensor:
        keys = for_each([self.marks[column.name] for column in columns], stacked) + stacked
        return self.tables[0].lookup(keys) if self.tables else tf.fill(tf.shape(keys), self.unknown)
