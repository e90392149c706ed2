"""Stores rows as shards."""

from collections.abc import Iterable, Mapping

import google_crc32c
import pyarrow as pa

from tpuline.cloud.bucket import Bucket
from tpuline.components.convert.binary import bytes_of
from tpuline.components.convert.records import encode
from tpuline.job.data import Split
from tpuline.job.manifest import SPLITS, Shard

SHARD_BYTES = 48 * 2**20
PART = 8192
"""The rows that are encoded together. More would not stay in the processor's cache."""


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
