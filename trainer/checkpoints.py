"""Checkpoints. Each host writes its part locally and uploads it in the background, with a marker that comes last."""

import hashlib
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.damage import Damaged
from tpuline.trainer.engine import Engine, NodeFault, Weights
from tpuline.trainer.history import History

ARRAYS = "arrays.npz"
BEST = "best:"
"""Before the path of a weight as it was at the best validation."""


class Marker(Stored):
    """A checkpoint is whole once each of its hosts has written one."""

    format: int = 2
    dataset: str
    history: History
    """The place in the data and every random state follow from its step."""
    hosts: int = 1
    files: dict[str, str] = {}
    """This host's, with their SHA-256."""
    sha256: str | None = None
    """Format 1 has one file, and this is its checksum."""

    @property
    def checksums(self) -> dict[str, str]:
        return {ARRAYS: self.sha256} if self.sha256 else self.files


class Unusable(Exception):
    """Why a checkpoint is passed over. With no reason, its upload never finished."""


class Checkpoints:
    """One run's checkpoints, of which the newest two are kept."""

    def __init__(self, bucket: Bucket, run: str, dataset: str, engine: Engine) -> None:
        self.bucket, self.dataset, self.engine = bucket, dataset, engine
        self.folder = layout.checkpoints(run)
        self.step = 0
        """That of the newest whole checkpoint."""
        self.warnings: list[str] = []
        self._uploader = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def restore(self) -> tuple[History, Weights]:
        """Gives the engine the newest state that every host can read. Returns its history and best weights."""
        for name in reversed(self.bucket.folders(self.folder)):
            with tempfile.TemporaryDirectory() as scratch:
                found = None
                try:
                    found = self._fetch(f"{self.folder}/{name}", Path(scratch))
                except Unusable as reason:
                    if reason.args:
                        self.warnings.append(f"The checkpoint of step {name.lstrip('0')} was passed over: {reason}.")
                if self.engine.agree(found is None) == [False] and found:
                    history, take = found
                    self.step = history.step
                    return history, take()
            if self.engine.share.host == 0:  # Lest an old marker vouch for new arrays.
                self.bucket.delete_folder(f"{self.folder}/{name}")
            self.engine.agree()
        return History(), {}

    def save(self, history: History, best: Weights, then: Callable[[], None]) -> None:
        """Waits only for the upload before this one, and for the copy to the host. `then` runs in the background."""
        self.wait()
        self.engine.agree()  # The checkpoint before is now whole, so older ones may go.
        self._pending = self._uploader.submit(self._upload, history, self.engine.save(best), then)

    def wait(self) -> None:
        """For this host's upload. Raises what that raised."""
        if self._pending:
            self._pending.result()

    def _fetch(self, folder: str, scratch: Path) -> tuple[History, Callable[[], Weights]]:
        markers = [self._marker(folder, 0)]
        markers += [self._marker(folder, host) for host in range(1, markers[0].hosts)]
        checksums = {name: checksum for marker in markers for name, checksum in marker.checksums.items()}

        def fetch(name: str) -> Path:
            try:
                self.bucket.download(f"{folder}/{name}", file := scratch / name)
            except FileNotFoundError:
                raise Unusable("it is damaged") from None
            if _sha256(file) != checksums.get(name):
                raise Unusable("it is damaged")
            return file

        return markers[0].history, self.engine.restore(list(checksums), fetch)

    def _marker(self, folder: str, host: int) -> Marker:
        try:
            marker = self.bucket.find(layout.marker(folder, host), Marker)
        except Damaged:
            raise Unusable("it is damaged") from None
        if not marker:
            raise Unusable
        if marker.dataset != self.dataset:
            raise Unusable("the data has changed")
        return marker

    def _upload(self, history: History, write: Callable[[Path], None], then: Callable[[], None]) -> None:
        kept, share = [f"{step:012d}" for step in (history.step, self.step)], self.engine.share
        folder = f"{self.folder}/{kept[0]}"
        marker = Marker(dataset=self.dataset, history=history, hosts=share.hosts)
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch))
            files = {file.relative_to(scratch).as_posix(): file for file in Path(scratch).rglob("*") if file.is_file()}
            for name, file in files.items():
                upload_checked(self.bucket, file, f"{folder}/{name}")
            marker.files = {name: _sha256(file) for name, file in files.items()}
        self.bucket.save(layout.marker(folder, share.host), marker)
        self.step = history.step
        if share.host == 0:
            for name in set(self.bucket.folders(self.folder)) - set(kept):
                self.bucket.delete_folder(f"{self.folder}/{name}")
            then()


def upload_checked(bucket: Bucket, file: Path, key: str) -> None:
    bucket.upload(file, key)
    if not bucket.exists(key):
        raise NodeFault(f"{bucket.locate(key)} was uploaded, and is not there.")


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
