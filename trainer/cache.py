"""Folders that later runs on this machine may use again. Any of them can be deleted between runs."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.cloud.storage.disk import cache_home
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.pretrained import Snapshot

KEEP_SECONDS = 30 * 24 * 3600


def cache_folder(kind: str, name: str) -> Path:
    """Where this content belongs. Before new content comes, what has long lain unused goes."""
    parent = Path(cache_home(), "tpuline", kind).absolute()
    parent.mkdir(parents=True, exist_ok=True)
    try:
        os.utime(parent / name)
    except FileNotFoundError:
        for other in parent.glob("*/"):
            with suppress(FileNotFoundError):
                if other.stat().st_mtime < time.time() - KEEP_SECONDS:
                    shutil.rmtree(other)
    return parent / name


def cached_code(bucket: Bucket, name: str) -> Path:
    return fetch_code(bucket, name, cache_folder("code", name))


def fetch_code(bucket: Bucket, name: str, target: Path) -> Path:
    """After an edit, only the edited file comes from Cloud Storage."""
    cache = cache_folder("files", digest(bucket.url)) if "://" in bucket.url else None
    return bundle.unpack(bucket, name, target, cache)


def cached_pretrained(bucket: Bucket, snapshot: Snapshot, weights: bool = True) -> Path:
    """The model's files on this machine."""
    key = layout.pretrained(snapshot.digest)
    if "://" not in bucket.url:
        return Path(bucket.locate(key))
    folder = cache_folder("pretrained", snapshot.digest)
    wanted = (name for name in snapshot.files if weights or name not in snapshot.weights)
    absent = [name for name in wanted if not (folder / name).exists()]
    in_parallel(lambda name: bucket.download(f"{key}/{name}", folder / name), absent)
    return folder
