"""A script's checkpoint folder, kept in the bucket as whole snapshots."""

import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.bucket import Bucket, in_parallel
from tpuline.job.base import Stored
from tpuline.trainer.script.leaks import Leaks

OVERDUE_SECONDS = 60

Listing = dict[str, tuple[int, int]]
"""Each file's size and time, by its path in the folder."""


class Snapshot(Stored):
    """Written after the objects that it names, so that a node lost in mid-upload leaves the snapshot before."""

    step: int = 0
    objects: dict[str, str] = {}
    """Each file's key, by its path in the folder."""
    times: dict[str, int] = {}
    """When each was written, in nanoseconds: many scripts resume from their newest file."""


class Mirror:
    """Each host keeps what it wrote itself, and gets that back on top of what host 0 wrote."""

    def __init__(self, bucket: Bucket, home: str, worker: int, folder: Path, leaks: Leaks) -> None:
        self.bucket, self.home, self.worker, self.folder, self.leaks = bucket, home, worker, folder, leaks
        self.staging = folder.with_name(f"{folder.name}-staging")
        self.snapshot = self._find(worker)
        first = self._find(0)
        files, times = first.objects | self.snapshot.objects, first.times | self.snapshot.times
        in_parallel(lambda name: bucket.download(files[name], folder / name), files)
        for name, written in times.items():
            os.utime(folder / name, ns=(written, written))
        self.saved = self.seen = self._list()
        self.current_at = time.monotonic()

    def poll(self, step: int) -> None:
        """Save once the folder has stood still since the last look, or has been changing for too long."""
        before, self.seen = self.seen, self._list()
        if self.seen == before or self._overdue():
            self.save(step)

    def save(self, step: int) -> None:
        listing = self._list()
        if listing != self.saved:
            changed = [name for name in listing if listing[name] != self.saved.get(name)]
            if not self._stage(changed) or (self._list() != listing and not self._overdue()):
                return
            # Less one file it would be no checkpoint, so the snapshot before stays.
            if not all(
                self.leaks.admit(self.staging / str(n), f"checkpoints/{name}") for n, name in enumerate(changed)
            ):
                return
            self._commit(step, listing, changed)
        self.current_at = time.monotonic()

    def _stage(self, names: list[str]) -> bool:
        """A local copy is quick, so the script can write again while the slow upload goes on."""
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir()
        try:
            for number, name in enumerate(names):
                shutil.copyfile(self.folder / name, self.staging / str(number))
        except FileNotFoundError:
            return False
        return True

    def _commit(self, step: int, listing: Listing, changed: list[str]) -> None:
        prefix = f"{self.home}/host-{self.worker}/{uuid.uuid4().hex}"
        in_parallel(lambda file: self.bucket.upload(file, f"{prefix}-{file.name}"), self.staging.iterdir())
        shutil.rmtree(self.staging)
        kept = {name: key for name, key in self.snapshot.objects.items() if name in listing}
        objects = kept | {name: f"{prefix}-{number}" for number, name in enumerate(changed)}
        snapshot = Snapshot(step=step, objects=objects, times={name: listing[name][1] for name in objects})
        self.bucket.save(self._key(self.worker), snapshot)
        replaced = set(self.snapshot.objects.values()) - set(snapshot.objects.values())
        self.snapshot, self.saved = snapshot, listing
        in_parallel(self.bucket.delete, replaced)

    def _overdue(self) -> bool:
        return time.monotonic() - self.current_at > OVERDUE_SECONDS

    def _list(self) -> Listing:
        listing = {}
        for path in self.folder.rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    status = path.stat()
                    listing[path.relative_to(self.folder).as_posix()] = (status.st_size, status.st_mtime_ns)
        return listing

    def _find(self, worker: int) -> Snapshot:
        return self.bucket.find(self._key(worker), Snapshot) or Snapshot()

    def _key(self, worker: int) -> str:
        return f"{self.home}/host-{worker}.json"
