"""Stores records as shards."""

import google_crc32c
import pyarrow as pa

from tpuline.cloud.bucket import Bucket
from tpuline.components.convert.records import bytes_of
from tpuline.job.data import Split, Splits
from tpuline.job.manifest import Shard

SHARD_BYTES = 48 * 2**20


def write_shard(bucket: Bucket, folder: str, split: Split, index: int, records: pa.BinaryArray) -> Shard:
    path = f"{split}-{index:05d}.tfrecord"
    data = bytes_of(records).to_pybytes()
    bucket.write(f"{folder}/{path}", data)
    return Shard(path=path, examples=len(records), bytes=len(data), crc32c=google_crc32c.value(data))


def split_by_position(total: int, shares: Splits) -> dict[Split, range]:
    """The newest part is the test split."""
    # Rounding first keeps 0.29 of 100 at 29.
    test, validation = (int(round(total * share, 6)) for share in (shares.test, shares.validation))
    train = total - test - validation
    return {"train": range(train), "validation": range(train, total - test), "test": range(total - test, total)}
