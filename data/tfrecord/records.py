"""Writes whole columns as shards of tf.train.Example records, with no message built for any row.

All that precedes a value in protobuf's wire format depends on the value's length alone, and so does a
TFRecord's header. So each is built once for each distinct length, and Arrow joins the pieces row by row.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial, reduce
from typing import TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.arrays import (
    Piece,
    absent,
    binary,
    bytes_of,
    checksums_of,
    fixed,
    joined,
    lengths_of,
    numbers_of,
    offsets_of,
    texts_of,
)
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS, Shard
from tpuline.job.documents.panel import NO_INTEGER

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
HEADER_BYTES, CHECKSUM_BYTES = 12, 4
FEATURE_BYTES = 11
"""About what a feature takes beside its name and its value."""
MISSING = -1
Checksum = TypeVar("Checksum", int, np.ndarray)
SHARD_BYTES = 48 * 2**20
PART, PART_BYTES = 8192, 2**21
"""The rows that are encoded together. More would not stay in the processor's cache."""


def encode(columns: Mapping[str, pa.Array]) -> pa.BinaryArray:
    """One TFRecord a row. Floats become 32-bit, times Unix seconds, and a null a Feature with no list."""
    floats = {
        name: values for name, values in columns.items() if pa.types.is_floating(values.type) and not values.null_count
    }
    pieces = [piece for name in sorted(columns) if name not in floats for piece in _feature(name, columns[name])]
    if floats:
        pieces.append(_floats(floats))
    lengths = reduce(np.add, map(lengths_of, pieces))
    room = pa.array([bytes(CHECKSUM_BYTES)]), np.zeros_like(lengths)
    records = joined([_by_length(lengths, _opening), *pieces, room])
    checksums = checksums_of(records, HEADER_BYTES, CHECKSUM_BYTES)
    data = bytes_of(records)
    at_any_byte = np.ndarray(len(data) - 3, "<u4", data, strides=1)
    at_any_byte[offsets_of(records)[1:] - CHECKSUM_BYTES] = masked(checksums)
    return records


def header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked(google_crc32c.value(packed)))


def masked(checksum: Checksum) -> Checksum:
    return (((checksum >> 15) | (checksum << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _floats(columns: Mapping[str, pa.Array]) -> Piece:
    """Floats that are never missing have one width, so all of them together are one piece."""
    names = sorted(columns)
    entries = [_prefix(name, FLOAT_LIST, 4) + bytes(4) for name in names]
    rows = np.tile(np.frombuffer(b"".join(entries), np.uint8), (len(columns[names[0]]), 1))
    for name, end in zip(names, np.cumsum(list(map(len, entries))), strict=True):
        rows[:, end - 4 : end].view("<f4")[:, 0] = columns[name].to_numpy()
    return fixed(rows), np.arange(len(rows))


def _lists(name: str, values: pa.ListArray) -> list[Piece]:
    """In a list, a null keeps its place: as NaN, as NO_INTEGER, or as an empty text."""
    items = values.flatten()
    if not len(items):
        return _feature(name, pa.nulls(len(values), pa.string()))
    if pa.types.is_floating(items.type):
        kind, each = FLOAT_LIST, fixed(items.to_numpy(False).astype("<f4"))
    elif pa.types.is_integer(items.type) or pa.types.is_timestamp(items.type):
        kind, each = INT64_LIST, joined([_varints(np.where(absent(items), NO_INTEGER, numbers_of(items)).view("u8"))])
    else:
        kind, each = BYTES_LIST, joined([_by_length(lengths_of(texts := texts_of(items)), partial(_field, 1)), texts])
    payloads = binary(offsets_of(each)[values.offsets.to_numpy()], each.buffers()[2]), np.arange(len(values))
    lengths = lengths_of(payloads)
    prefix = partial(_prefix, name, kind, tagged=kind == BYTES_LIST)
    return [_by_length(np.where(lengths, lengths, MISSING), prefix), payloads]


def _feature(name: str, values: pa.Array) -> list[Piece]:
    if pa.types.is_list(values.type):
        return _lists(name, values)
    if pa.types.is_floating(values.type) or pa.types.is_fixed_size_list(values.type):
        kind, (payloads, chosen) = FLOAT_LIST, (fixed(numbers_of(values).astype("<f4")), np.arange(len(values)))
    elif pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
        kind, (payloads, chosen) = INT64_LIST, _varints(numbers_of(values).astype(np.int64, copy=False).view(np.uint64))
    else:
        kind, (payloads, chosen) = BYTES_LIST, texts_of(values)
    lengths = lengths_of((payloads, chosen))
    if values.null_count:
        missing = absent(values)
        lengths[missing] = MISSING
        payloads, chosen = pa.concat_arrays([payloads, pa.array([b""])]), np.where(missing, len(payloads), chosen)
    return [_by_length(lengths, partial(_prefix, name, kind)), (payloads, chosen)]


@lru_cache(maxsize=4096)
def _opening(length: int) -> bytes:
    """A record's header, and its Example up to features of this length."""
    head = _field(1, length)
    return header(len(head) + length) + head


@lru_cache(maxsize=4096)
def _prefix(name: str, kind: int, length: int, tagged: bool = False) -> bytes:
    """A map entry of Features, up to a value of this length, or up to several that are each `tagged` already."""
    size = max(length, 0)
    head = b"" if tagged else _field(1, size)
    # TensorFlow's FixedLenFeature gives its default for a Feature with no list, and fails on an empty list.
    head = b"" if length == MISSING else _field(kind, len(head) + size) + head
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


def _by_length(lengths: np.ndarray, build: Callable[[int], bytes]) -> Piece:
    low, high = int(lengths.min()), int(lengths.max())
    if high - low < min(256, len(lengths)):
        distinct, chosen = np.arange(low, high + 1), lengths - low
    else:
        distinct, chosen = np.unique(lengths, return_inverse=True)
    return pa.array(map(build, distinct.tolist()), pa.binary()), chosen


def _varints(values: np.ndarray) -> Piece:
    """Each value is spelled in a slot of the widest one's width. Every second string is what it leaves empty."""
    width = max(1, -(-int(values.max()).bit_length() // 7))
    slots = np.empty((len(values), width), np.uint8)
    offsets = np.arange(len(values) + 1, dtype=np.int32).repeat(2)[:-1] * width
    lengths = np.ones(len(values), np.uint8)
    for place in range(width - 1):
        more = (values > 127).view(np.uint8)
        slots[:, place] = values.astype(np.uint8) & 127 | more * 128
        lengths += more
        values = values >> 7
    slots[:, -1] = values
    offsets[1::2] += lengths
    return binary(offsets, slots), np.arange(0, 2 * len(values), 2)


def write_shard(
    bucket: Bucket, folder: str, split: Split, index: int, parts: Iterable[Mapping[str, pa.Array]]
) -> Shard:
    shard = Shard(path=f"{split}-{index:05d}.tfrecord", examples=0, bytes=0, crc32c=0)
    with bucket.filling(f"{folder}/{shard.path}") as path, path.open("wb") as file:
        for records in map(encode, parts):
            shard.examples += len(records)
            shard.bytes += file.write(bytes_of(records).data)
            shard.crc32c = google_crc32c.extend(shard.crc32c, bytes_of(records))
    return shard


def by_split(shards: Iterable[tuple[Split, Shard]]) -> dict[Split, list[Shard]]:
    grouped: dict[Split, list[Shard]] = {split: [] for split in SPLITS}
    for split, shard in shards:
        grouped[split].append(shard)
    return grouped
