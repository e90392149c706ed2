"""Stores records as shards."""

from collections.abc import Iterable

import google_crc32c
import pyarrow as pa

from tpuline.cloud.bucket import Bucket
from tpuline.components.convert.records import bytes_of
from tpuline.job.data import Split
from tpuline.job.manifest import SPLITS, Shard

SHARD_BYTES = 48 * 2**20


def write_shard(bucket: Bucket, folder: str, split: Split, index: int, records: pa.BinaryArray) -> Shard:
    path = f"{split}-{index:05d}.tfrecord"
    data = bytes_of(records).to_pybytes()
    bucket.write(f"{folder}/{path}", data)
    return Shard(path=path, examples=len(records), bytes=len(data), crc32c=google_crc32c.value(data))


def by_split(shards: Iterable[tuple[Split, Shard]]) -> dict[Split, list[Shard]]:
    grouped: dict[Split, list[Shard]] = {split: [] for split in SPLITS}
    for split, shard in shards:
        grouped[split].append(shard)
    return grouped
