"""Shards as local files, fetched through the bucket client and kept within a size."""

import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import google_crc32c

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.tfrecord.shards import download_shard
from tpuline.job.base import digest
from tpuline.job.documents.manifest import Shard
from tpuline.job.errors import TpulineError

CHUNK_BYTES = 2**20


class ShardCache:
    """Past its limit it drops the shards that have lain unused longest. One that is being read stays."""

    def __init__(self, bucket: Bucket, dataset: str, folder: Path, limit: int) -> None:
        self.bucket, self.dataset, self.folder = bucket, dataset, folder
        folder.mkdir(parents=True, exist_ok=True)
        self.limit = min(limit, shutil.disk_usage(folder).free // 2)
        self.sizes: dict[Path, int] = {}
        """In order of last use."""
        self.readers: Counter[Path] = Counter()
        self.lock = threading.Lock()
        self.fetching: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)
        self.closed = False

    def locate(self, shard: Shard) -> str:
        return shard.path if shard.in_place else self.bucket.locate(f"{self.dataset}/{shard.path}")

    @contextmanager
    def opened(self, shard: Shard) -> Iterator[Path]:
        if shard.path.startswith("/"):
            if not Path(shard.path).is_file():
                raise TpulineError(f"{shard.path} is not on this machine. Put the records in a gs:// bucket.")
            yield Path(shard.path)
            return
        file = self.folder / digest(shard.path)
        with self.lock:
            self.readers[file] += 1
            self.sizes[file] = self.sizes.pop(file, shard.bytes)
            self._make_room()
            fetching = self.fetching[file]
        try:
            with fetching:
                if self.closed:
                    raise ValueError("The reader is closed.")
                if not file.exists():
                    self._fetch(shard, file)
            yield file
        finally:
            with self.lock:
                self.readers[file] -= 1

    def close(self) -> None:
        """Waits for the downloads under way and starts no other, so that the folder can be removed."""
        with self.lock:
            self.closed = True
            fetches = list(self.fetching.values())
        for fetching in fetches:
            with fetching:
                pass

    def _make_room(self) -> None:
        excess = sum(self.sizes.values()) - self.limit
        for file in [file for file in self.sizes if not self.readers[file]]:
            if excess <= 0:
                return
            excess -= self.sizes.pop(file)
            file.unlink(missing_ok=True)

    def _fetch(self, shard: Shard, file: Path) -> None:
        try:
            download_shard(self.bucket, self.dataset, shard, file)
        except FileNotFoundError:
            raise TpulineError(f"{self.locate(shard)} is gone. Start a new run, which converts again.") from None
        checksum = google_crc32c.Checksum()
        with file.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                checksum.update(chunk)
        if int.from_bytes(checksum.digest()) != shard.crc32c:
            file.unlink()
            raise TpulineError(f"{self.locate(shard)} has changed since conversion. Replace it, and start a new run.")
