"""Reads and verifies TFRecord files of tf.train.Example, without TensorFlow."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import google_crc32c
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tpuline.components.convert.decoding import GZIP, explained, first_bytes
from tpuline.components.convert.records import HEADER_BYTES, header, masked
from tpuline.job.errors import BadInput

MAX_RECORD = 128 * 2**20
BUFFER = 2**20
LISTS = ("bytes_list", "float_list", "int64_list")

Features = dict[str, tuple[str, list[Any]]]
"""Each feature that has values: which of LISTS holds them, and the values."""


def compression(path: Path) -> Literal["", "GZIP"]:
    """By content. A plain file's first length may look like gzip's mark, but then its checksum fits."""
    start = first_bytes(path, HEADER_BYTES)
    return "GZIP" if start.startswith(GZIP) and record_length(start) is None else ""


def read_examples(path: Path, address: str) -> Iterator[tuple[Features, int]]:
    """Each record, with its size."""
    with explained(address), pa.input_stream(path, compression(path) or None, BUFFER) as stream:
        for number, start in enumerate(iter(lambda: stream.read(HEADER_BYTES), b""), 1):
            place, length = f"{address}, record {number}", record_length(start)
            if length is None and number == 1:
                raise BadInput(
                    f"{address} is no TFRecord file, plain or gzipped. Narrow data.source to those that are."
                )
            if length and length > MAX_RECORD:
                raise BadInput(f"{place} is over the limit of {MAX_RECORD >> 20} MB. Write smaller records.")
            record = stream.read(length or 0)
            if length is None or stream.read(4) != struct.pack("<I", masked(google_crc32c.value(record))):
                raise BadInput(f"{place} is damaged or cut off. Copy or write the file again.")
            try:
                features = Example.FromString(record).features.feature
            except DecodeError:
                raise BadInput(f"{place} is no tf.train.Example. Write the data as such.") from None
            lists = (
                (name, kind, getattr(one, kind).value)
                for name, one in features.items()
                if (kind := one.WhichOneof("kind"))
            )
            yield {name: (kind, values[:]) for name, kind, values in lists if values}, length


def record_length(start: bytes) -> int | None:
    length = int.from_bytes(start[:8], "little")
    return length if start == header(length) else None


def _example_type() -> Any:
    """The wire format of TensorFlow's example.proto, in a pool of its own."""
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
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_type()
