"""A script's checkpoint folder, kept in the bucket as whole snapshots, each with the results that belong to it."""

import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.cloud.storage.disk import is_full
from tpuline.cloud.storage.folder import replacing
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.script import Snapshot
from tpuline.trainer.node.host import Host
from tpuline.trainer.script.leaks import Leaks
from tpuline.trainer.script.results import Listing, Results, list_files

STILL_SECONDS = 1.1
"""Also the least time between two snapshots: Cloud Storage takes one write a second to an object."""
OVERDUE_SECONDS = 60
RENEW_SECONDS = 12 * 3600
"""A stack's bucket deletes each object of a checkpoint by its own age, which may be set as low as a day."""
EXPIRED = "The bucket had deleted part of the checkpoint (see tpuline:checkpoint_days), so the script started over."


class Mirror:
    """Each host keeps what it wrote itself, and gets that back on top of what host 0 wrote.

    Results are copied aside just after the checkpoint changes. The next node starts from that copy, so what the
    script does again, such as adding a line to a log, is not there twice.
    """

    def __init__(self, bucket: Bucket, run: str, host: Host, code: str, results: Results, leaks: Leaks) -> None:
        self.bucket, self.run, self.host, self.code, self.results, self.leaks = bucket, run, host, code, results, leaks
        self.folder, self.aside, self.staging = (results.work / name for name in ("checkpoints", "aside", "staging"))
        self.lock = threading.Lock()
        self.leader, self.snapshot = self._find(0), self._find(host.worker)
        self.warnings = [EXPIRED] if self._expired() else []
        if self.warnings and not host.worker:  # Lest one host's old snapshot count beside another's new one.
            bucket.delete_folder(layout.checkpoints(run))
        if not self.warnings and self.counts():
            self._restore()
        else:
            self.snapshot = None
        self.saved = self.seen = self.cut = list_files(self.folder)
        self.saved_results = self.cut_results = results.listing()
        self.changed_at = self.current_at = self.written_at = self.asked_at = time.monotonic()

    @property
    def step(self) -> int:
        return self.snapshot.step if self.snapshot else 0

    def counts(self) -> bool:
        """Whether every host has saved. Until then, a host would go on from a checkpoint without its own files."""
        leader = self._find(0)
        return bool(leader and all(self.bucket.exists(layout.snapshot(self.run, n)) for n in range(1, leader.hosts)))

    def watch(self) -> None:
        """Call it often: results are set aside at the first look that finds the changed checkpoint as it was."""
        listing = list_files(self.folder)
        with self.lock:
            if listing != self.seen:
                self.seen, self.changed_at = listing, time.monotonic()
            elif listing != self.cut:
                self._set_aside(listing)

    def poll(self, step: int) -> None:
        """Save once the folder has stood still, or has been changing for too long."""
        if self.snapshot and time.time() > self.snapshot.oldest + RENEW_SECONDS:
            self._renew(self.snapshot)
        now = time.monotonic()
        if self.seen == self.saved:
            self.current_at = now
            if now > self.asked_at + self.host.poll_seconds:
                self._follow_leader(step)
        elif now > self.written_at + STILL_SECONDS and (self._still() or self._overdue()):
            self.save(step, in_motion=not self._still())

    def save(self, step: int, in_motion: bool = False) -> None:
        listing = list_files(self.folder)
        # A file that is written anew is empty for a moment.
        emptied = any(not size and self.saved.get(name, (0, 0))[0] for name, (size, _) in listing.items())
        # On a full disk it stays so, or is cut short.
        if listing != self.saved and not (in_motion and emptied) and not is_full(self.folder):
            self._save(step, listing)

    def finish(self, step: int, halted: bool) -> None:
        """Once the script has ended. A host that never saved must not keep the others' checkpoints from counting."""
        self.save(step, halted)
        if self.host.worker and not self.snapshot:
            self._save(step, self.saved)

    def _follow_leader(self, step: int) -> None:
        """A host that writes no checkpoint keeps its results in step with that of host 0."""
        self.asked_at = time.monotonic()
        if self.host.worker and not (self.snapshot and self.snapshot.objects):
            before, self.leader = self.leader, self._find(0)
            if self.leader != before:
                with self.lock:
                    self._set_aside(self.cut)
                self._save(step, self.saved)

    def _expired(self) -> bool:
        """Whether any host's snapshot names an object that is gone."""
        snapshots = [self._find(worker) for worker in range(self.leader.hosts if self.leader else 0)]
        stored = {entry.key for entry in self.bucket.entries(layout.checkpoints(self.run))}
        # A host that has started already deletes what its newer snapshot replaces.
        return any(each and each.keys - stored and each == self._find(n) for n, each in enumerate(snapshots))

    def _renew(self, snapshot: Snapshot) -> None:
        """Store its objects again, from the bucket's own copies: the script may be changing its files."""
        started = time.time()
        for key in snapshot.keys:
            with self.bucket.filling(key) as file:
                self.bucket.download(key, file)
        snapshot.oldest = started
        self.bucket.save(layout.snapshot(self.run, self.host.worker), snapshot)
        self.written_at = time.monotonic()

    def _restore(self) -> None:
        assert self.leader
        own = self.snapshot = self.snapshot or Snapshot(oldest=time.time())
        # A file of the job's that the script changed gives way to the user's own edit.
        edited = self.results.given if own.code != self.code else ()
        own.results = {name: key for name, key in own.results.items() if name not in edited}
        self.results.deleted.extend(own.deleted)
        files = {self.folder / name: key for name, key in (self.leader.objects | own.objects).items()}
        files |= {self.results.work / name: key for name, key in own.results.items()}
        in_parallel(lambda file: self.bucket.download(files[file], file), files)
        for name, written in (self.leader.times | own.times).items():
            os.utime(self.folder / name, ns=(written, written))

    def _set_aside(self, checkpoint: Listing) -> None:
        results = self.results.listing()
        for name in sorted(_changed(results, self.cut_results), key=results.__getitem__):  # Logs grow fastest.
            try:
                with replacing(self._copy_of(name)) as partial:
                    shutil.copyfile(self.results.work / name, partial)
            except FileNotFoundError:
                del results[name]
        for name in self.cut_results.keys() - results.keys():
            self._copy_of(name).unlink(missing_ok=True)
        self.cut, self.cut_results = checkpoint, results

    def _save(self, step: int, listing: Listing) -> None:
        """A local copy is quick, so the script can write again while the slow upload goes on."""
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir()
        with self.lock:
            if listing != self.cut:
                self._set_aside(listing)
            results = self.cut_results
            copies = self._stage(_changed(results, self.saved_results), lambda n, to: to.hardlink_to(self._copy_of(n)))
        changed = _changed(listing, self.saved)
        staged = self._stage(changed, lambda name, to: shutil.copyfile(self.folder / name, to))
        if len(staged) < len(changed) or (list_files(self.folder) != listing and not self._overdue()):
            return
        # Less one file it would be no checkpoint, so the snapshot before stays.
        if all(self.leaks.admit(copy, f"checkpoints/{name}") for name, copy in staged.items()):
            copies = {name: copy for name, copy in copies.items() if self.results.admit(copy, name)}
            self._commit(step, listing, staged, results, copies)

    def _stage(self, names: list[str], copy: Callable[[str, Path], object]) -> dict[str, Path]:
        staged = {}
        for name in names:
            with suppress(FileNotFoundError):
                copy(name, file := self.staging / uuid.uuid4().hex)
                staged[name] = file
        return staged

    def _commit(
        self, step: int, listing: Listing, staged: dict[str, Path], results: Listing, copies: dict[str, Path]
    ) -> None:
        key, before = layout.snapshot(self.run, self.host.worker), self.snapshot or Snapshot()
        prefix, started = key.removesuffix(".json"), time.time()

        def stored(kept: dict[str, str], new: dict[str, Path], present: Listing) -> dict[str, str]:
            in_parallel(lambda file: self.bucket.upload(file, f"{prefix}/{file.name}"), new.values())
            keys = kept | {name: f"{prefix}/{file.name}" for name, file in new.items()}
            return {name: key for name, key in keys.items() if name in present}

        objects = stored(before.objects, staged, listing)
        snapshot = Snapshot(
            step=step,
            objects=objects,
            times={name: listing[name][1] for name in objects},
            results=stored(before.results, copies, results),
            deleted=sorted(set(self.results.deleted.copy()) - results.keys()),
            code=self.code,
            hosts=len(self.host.addresses),
        )
        snapshot.oldest = before.oldest if before.keys & snapshot.keys else started
        shutil.rmtree(self.staging)
        self.bucket.save(key, snapshot)
        self.snapshot, self.saved, self.saved_results = snapshot, listing, results
        self.current_at = self.written_at = time.monotonic()
        in_parallel(self.bucket.delete, before.keys - snapshot.keys)

    def _still(self) -> bool:
        return time.monotonic() - self.changed_at > STILL_SECONDS

    def _overdue(self) -> bool:
        return time.monotonic() - self.current_at > OVERDUE_SECONDS

    def _copy_of(self, name: str) -> Path:
        return self.aside / digest(ascii(name))

    def _find(self, worker: int) -> Snapshot | None:
        return self.bucket.find(layout.snapshot(self.run, worker), Snapshot)


def _changed(listing: Listing, before: Listing) -> list[str]:
    return [name for name, stamp in listing.items() if stamp != before.get(name)]
