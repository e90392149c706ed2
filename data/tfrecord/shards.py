"""Fetches a dataset's shards. A node imports this, and has no Arrow."""

from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job.documents.manifest import Shard


def download_shard(bucket: Bucket, dataset: str, shard: Shard, file: Path) -> None:
    """From the dataset's folder in the bucket or, for records read in place, from where they lie."""
    if shard.in_place:
        parent, _, name = shard.path.rpartition("/")
        open_bucket(parent).download(name, file)
    else:
        bucket.download(f"{dataset}/{shard.path}", file)
