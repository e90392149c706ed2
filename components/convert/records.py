"""Encodes whole columns as framed tf.train.Example records, with no message built for any row.

All that precedes a value in protobuf's wire format depends on the value's length alone, and so does a
TFRecord's header. So each is built once for each distinct length, and Arrow joins the pieces row by row.
"""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
NOTHING = pa.scalar(b"")
Checksum = TypeVar("Checksum", int, np.ndarray)


def encode(columns: Mapping[str, pa.Array]) -> pa.BinaryArray:
    """One TFRecord a row. Floats become 32-bit, times Unix seconds, and a null an empty list."""
    pieces = [piece for name in sorted(columns) for piece in _feature(name, columns[name])]
    features = _join(*pieces)
    examples = _join(_by_length(features, lambda length: _field(1, length or 0)), features)
    checksums = np.fromiter(map(google_crc32c.value, examples.to_numpy(False)), np.uint32, len(examples))
    return _join(_by_length(examples, header), examples, _fixed(masked(checksums)))


def header(length: int | None) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked(google_crc32c.value(packed)))


def masked(checksum: Checksum) -> Checksum:
    return (((checksum >> 15) | (checksum << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def offsets_of(records: pa.BinaryArray) -> np.ndarray:
    return np.frombuffer(records.buffers()[1], np.int32)[records.offset : records.offset + len(records) + 1]


def bytes_of(records: pa.BinaryArray) -> pa.Buffer:
    """The records end to end, as a TFRecord file holds them."""
    offsets = offsets_of(records)
    return records.buffers()[2][offsets[0] : offsets[-1]]


def binary(offsets: np.ndarray, data: object) -> pa.BinaryArray:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def numbers_of(values: pa.Array) -> np.ndarray:
    """With zero for null, and times in Unix seconds."""
    if pa.types.is_timestamp(values.type):
        return numbers_of(values.view(pa.int64())) // 10**6
    return (values.fill_null(0) if values.null_count else values).to_numpy()


def _feature(name: str, values: pa.Array) -> list[pa.Array]:
    if pa.types.is_dictionary(values.type):
        entries = _join(*_feature(name, values.dictionary)).take(values.indices)
        return [entries.fill_null(_prefix(name, BYTES_LIST, None)) if entries.null_count else entries]
    if pa.types.is_floating(values.type):
        kind, payload = FLOAT_LIST, _fixed(numbers_of(values).astype("<f4"))
    elif pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
        kind, payload = INT64_LIST, _varints(numbers_of(values).astype(np.int64, copy=False).view(np.uint64))
    else:
        kind, payload = BYTES_LIST, values.cast(pa.binary())
    if values.null_count:
        payload = pc.if_else(values.is_valid(), payload, None)
    return [_by_length(payload, partial(_prefix, name, kind)), payload]


def _prefix(name: str, kind: int, length: int | None) -> bytes:
    """A map entry of Features, up to a value of this length."""
    size = length or 0
    head = b"" if length is None else _field(1, size)
    head = _field(kind, len(head) + size) + head
    key = name.encode()
    head = _field(1, len(key)) + key + _field(2, len(head) + size) + head
    return _field(1, len(head) + size) + head


def _field(number: int, length: int) -> bytes:
    """The tag and the length of a length-delimited field."""
    head = bytearray([number << 3 | 2])
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])


def _by_length(values: pa.Array, build: Callable[[int | None], bytes]) -> pa.Array:
    lengths = pc.binary_length(values).dictionary_encode(null_encoding="encode")
    return pa.array(map(build, lengths.dictionary.to_pylist()), pa.binary()).take(lengths.indices)


def _join(*pieces: pa.Array) -> pa.BinaryArray:
    return pc.binary_join_element_wise(*pieces, NOTHING, null_handling="replace")


def _fixed(values: np.ndarray) -> pa.BinaryArray:
    return binary(np.arange(len(values) + 1, dtype=np.int32) * values.itemsize, values)


def _varints(values: np.ndarray) -> pa.BinaryArray:
    width = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    groups = np.empty((len(values), width), np.uint8)
    used = np.ones((len(values), width), bool)
    lengths = np.ones(len(values), np.int32)
    for place in range(width - 1):
        more = values > 127
        groups[:, place] = values.astype(np.uint8) & 127 | more.view(np.uint8) << 7
        used[:, place + 1] = more
        lengths += more
        values = values >> 7
    groups[:, -1] = values
    return binary(np.concatenate([[0], lengths.cumsum()]), groups.ravel()[used.ravel()])
