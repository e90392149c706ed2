"""Rows as bare values, a byte string each. They are shuffled in this form, at a third of their records' size.

A row is a slot of fixed width, with its numbers and the lengths of its texts, and then those texts.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import (
    absent,
    binary,
    bytes_of,
    fixed,
    joined,
    lengths_of,
    numbers_of,
    offsets_of,
    texts_of,
)

FLOAT, INTEGER, TEXT_LENGTH = np.dtype("<f4"), np.dtype("<i8"), np.dtype("<u4")


def slot_of(columns: Mapping[str, pa.Array]) -> np.dtype:
    return np.dtype([(name, [("value", _stored(values.type)), ("missing", bool)]) for name, values in columns.items()])


def pack(columns: Mapping[str, pa.Array], order: np.ndarray) -> pa.BinaryArray:
    """The rows in the given order."""
    slots, pieces = np.zeros(len(order), slot_of(columns)), []
    for name, values in columns.items():
        if _stored(values.type) == TEXT_LENGTH:
            texts, chosen = texts_of(values)
            slots[name]["value"] = lengths_of((texts, chosen))
            pieces.append((texts, chosen.take(order)))
        else:
            slots[name]["value"] = numbers_of(values)
        if values.null_count:
            slots[name]["missing"] = absent(values)
    return joined([(fixed(slots), order), *pieces])


def unpack(rows: pa.BinaryArray, slot: np.dtype) -> dict[str, pa.Array]:
    data, starts = bytes_of(rows), offsets_of(rows)[:-1] - offsets_of(rows)[0]
    slots = bytes_of(_cut(data, starts, starts + slot.itemsize)).view(slot)
    ends, columns = starts + slot.itemsize, {}
    for name in slot.names or ():
        values, missing = slots[name]["value"].copy(), slots[name]["missing"].copy()
        mask = missing if missing.any() else None
        if values.dtype == TEXT_LENGTH:
            starts, ends = ends, ends + values.view(np.int32)
            columns[name] = _cut(data, starts, ends, mask)
        else:
            columns[name] = pa.array(values, mask=mask)
    return columns


def _stored(kind: pa.DataType) -> np.dtype:
    if pa.types.is_floating(kind):
        return FLOAT
    return INTEGER if pa.types.is_integer(kind) or pa.types.is_timestamp(kind) else TEXT_LENGTH


def _cut(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, missing: np.ndarray | None = None) -> pa.BinaryArray:
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[::2], offsets[1::2] = starts, ends
    return binary(offsets, data).take(pa.array(np.arange(0, len(offsets), 2, dtype=np.int32), mask=missing))
