"""Reads and verifies TFRecord files of tf.train.Example, without TensorFlow."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tpuline.data.arrays import bytes_of, offsets_of
from tpuline.data.decoding import explained, first_bytes, marked_as
from tpuline.data.tfrecord.records import HEADER_BYTES, header, masked
from tpuline.job.documents.manifest import Column, Compression
from tpuline.job.errors import BadInput

MAX_RECORD = 128 * 2**20
BUFFER = 2**20
BATCH_BYTES = 2**22
EMPTY_LIST_BYTES = 2
LISTS = ("bytes_list", "float_list", "int64_list")
FEATURE_LIST = "feature_list"
TENSOR = re.compile(rb"\x08[\x01-\x17]\x12(\x00|[\x02-\x7f]\x12[\x00-\x06])")
"""How tf.io.serialize_tensor begins: a type, then a shape."""

Features = dict[str, tuple[str, list[Any]]]
"""Each feature that has values: which of LISTS holds them, and the values. A FEATURE_LIST stays unparsed."""


def compression(path: Path) -> Compression | None:
    """By content, and None for a file that holds no records. A plain file's first length may look like any mark."""
    start = first_bytes(path, HEADER_BYTES)
    if not start or record_length(start) is not None:
        return ""
    zlib = start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0
    if not zlib and marked_as(path) != "gzip":
        return None
    # Arrow's codec tells the two apart by itself.
    with suppress(OSError), pa.input_stream(path, "gzip") as stream:
        if (inner := stream.read(HEADER_BYTES)) and record_length(inner) is None:
            return None
    return "ZLIB" if zlib else "GZIP"


def read_examples(path: Path, address: str) -> Iterator[tuple[Features, int]]:
    """Each record, with its size."""
    return ((_features(record, place), len(record)) for record, place in _records(path, address))


def read_columns(path: Path, address: str, columns: Sequence[Column]) -> Iterator[dict[str, pa.Array]]:
    """Records that conversion has verified, many at a time. A list becomes its mean, or its first text."""
    batch, size = [], 0
    for record, _ in _records(path, address):
        batch.append(record)
        if (size := size + len(record)) > BATCH_BYTES:
            yield _columns(batch, columns)
            batch, size = [], 0
    if batch:
        yield _columns(batch, columns)


def _columns(records: list[bytes], columns: Sequence[Column]) -> dict[str, pa.Array]:
    """Protobuf reads messages that lie end to end as one, and joins their lists. So no row is visited in Python."""
    entries = JoinedExamples.FromString(ROW_END.join(records)).features.feature
    keys, values = (pa.array(each[:], pa.binary()) for each in (entries.key, entries.value))
    coded, filled = keys.dictionary_encode(), np.diff(offsets_of(values)) > EMPTY_LIST_BYTES
    codes, known = coded.indices.to_numpy(), {key: code for code, key in enumerate(coded.dictionary.to_pylist())}
    rows, found = np.cumsum(codes == known.get(b"\0", -1)), {}
    for column in columns:
        own = np.flatnonzero((codes == known.get(column.name.encode(), -1)) & filled)
        joined = Feature.FromString(bytes_of(values.take(own)).tobytes()) if len(own) else Feature()
        listed = getattr(joined, joined.WhichOneof("kind") or "float_list").value[:]
        if column.type in ("float", "integer", "time"):
            cells = pa.array(np.array(listed, np.float64).reshape(-1, column.length).mean(axis=1))
        else:
            cells = pa.array(listed[:: column.length], pa.int64() if column.numbered else pa.binary())
        places = np.full(len(records), -1)
        places[rows[own]] = np.arange(len(own))
        found[column.name] = cells.take(pa.array(places, mask=places < 0))
    return found


def _records(path: Path, address: str) -> Iterator[tuple[bytes, str]]:
    """Each with its place."""
    if (packing := compression(path)) is None:
        raise BadInput(f"{address} is not a TFRecord file (plain, GZIP or ZLIB). Narrow data.source to the TFRecords.")
    with explained(address), pa.input_stream(path, "gzip" if packing else None, BUFFER) as stream:
        for number, start in enumerate(iter(lambda: stream.read(HEADER_BYTES), b""), 1):
            place, length = f"{address}, record {number}", record_length(start)
            if length and length > MAX_RECORD:
                raise BadInput(f"{place} is over the limit of {MAX_RECORD >> 20} MB. Write smaller records.")
            record = stream.read(length or 0)
            if length is None or stream.read(4) != struct.pack("<I", masked(google_crc32c.value(record))):
                raise BadInput(f"{place} is damaged or cut off. Copy or write the file again.")
            yield record, place


def _features(record: bytes, place: str) -> Features:
    if TENSOR.match(record):
        raise BadInput(f"{place} is a serialized tensor, which is not supported. Write tf.train.Example records.")
    try:
        example = Example.FromString(record)
    except DecodeError:
        raise BadInput(f"{place} is not a tf.train.Example. Write the data as tf.train.Example records.") from None
    kinds = ((name, one, one.WhichOneof("kind")) for name, one in example.features.feature.items())
    lists = ((name, kind, getattr(one, kind).value) for name, one, kind in kinds if kind)
    features = {name: (kind, values[:]) for name, kind, values in lists if values}
    if example.HasField("feature_lists"):
        return {entry.key: (FEATURE_LIST, [entry.value]) for entry in example.feature_lists.entry} | features
    return features


def record_length(start: bytes) -> int | None:
    length = int.from_bytes(start[:8], "little")
    return length if start == header(length) else None


def _message_types() -> list[Any]:
    """The wire format of TensorFlow's example.proto, in a pool of its own. It takes a SequenceExample too."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = descriptor_pb2.DescriptorProto(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind in enumerate([field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64], 1):
        name = LISTS[number - 1]
        file.message_type.add(name=name.title()).field.add(
            name="value", number=1, type=kind, label=field.LABEL_REPEATED
        )
        feature.field.add(name=name, number=number, type_name=f".{name.title()}", oneof_index=0)
    file.message_type.append(feature)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".Feature")
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", label=field.LABEL_REPEATED)
    named = file.message_type.add(name="NamedList")
    named.field.add(name="key", number=1, type=field.TYPE_STRING)
    named.field.add(name="value", number=2, type=field.TYPE_BYTES)
    lists = file.message_type.add(name="FeatureLists")
    lists.field.add(name="entry", number=1, type_name=".NamedList", label=field.LABEL_REPEATED)
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, type_name=".Features")
    example.field.add(name="feature_lists", number=2, type_name=".FeatureLists")
    entries = file.message_type.add(name="Entries")
    for number, name in enumerate(["key", "value"], 1):
        entries.field.add(name=name, number=number, type=field.TYPE_BYTES, label=field.LABEL_REPEATED)
    file.message_type.add(name="JoinedFeatures").field.add(name="feature", number=1, type_name=".Entries")
    file.message_type.add(name="JoinedExamples").field.add(name="features", number=1, type_name=".JoinedFeatures")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    names = "Example", "Feature", "JoinedExamples"
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Example, Feature, JoinedExamples = _message_types()
ROW_END = JoinedExamples(features={"feature": {"key": [b"\0"], "value": [b""]}}).SerializeToString()
