"""From a bucket's address to the bucket."""

import os
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.cloud.storage.home import home


def open_bucket(url: str) -> Bucket:
    """gs://NAME, or a local folder."""
    if url.startswith("gs://"):
        from tpuline.cloud.storage.gcs import GcsBucket

        return GcsBucket(url)
    return FolderBucket(Path(url))


def local_address() -> str:
    named = os.environ.get("TPULINE_BUCKET") or str(home())
    return named if "://" in named else str(Path(named).absolute())


def local_bucket() -> Bucket:
    return open_bucket(local_address())
