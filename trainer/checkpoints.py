"""Checkpoints: written locally, uploaded in the background, and whole once their marker exists."""

import logging
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.trainer.history import History
from tpuline.trainer.model import read_arrays
from tpuline.trainer.strategy import NodeFault

ARRAYS = "arrays.npz"
MARKER = "marker.json"

log = logging.getLogger(__name__)


class Marker(Stored):
    dataset: str
    variables: int
    """How many of the arrays are variables. The rest are the best weights."""
    history: History


@dataclass
class Checkpoint:
    """All that a run needs to go on. The place in the data and every random state follow from its step."""

    history: History
    variables: list[np.ndarray]
    best: list[np.ndarray]


class Checkpoints:
    """One run's checkpoints, of which the newest two are kept."""

    def __init__(self, bucket: Bucket, run: str, dataset: str) -> None:
        self.bucket = bucket
        self.folder = layout.checkpoints(run)
        self.dataset = dataset
        self.step = 0
        """That of the newest whole checkpoint."""
        self.warnings: list[str] = []
        self._uploader = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def newest(self) -> Checkpoint | None:
        """Those that cannot be used are deleted on the way, lest an old marker vouch for new arrays."""
        for name in reversed(self.bucket.folders(self.folder)):
            folder = f"{self.folder}/{name}"
            try:
                marker = self.bucket.find(f"{folder}/{MARKER}", Marker)
                if marker and marker.dataset == self.dataset:
                    arrays = self._download(f"{folder}/{ARRAYS}")
                    self.step = marker.history.step
                    return Checkpoint(marker.history, arrays[: marker.variables], arrays[marker.variables :])
                if marker:
                    self.warnings.append(f"The checkpoint of step {int(name)} was passed over: the data has changed.")
            except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
                log.warning("%s: %r", folder, error)
                self.warnings.append(f"The checkpoint of step {int(name)} was passed over: it is damaged.")
            self.bucket.delete_folder(folder)
        return None

    def save(self, checkpoint: Checkpoint, then: Callable[[], None]) -> None:
        """Waits only for the upload before this one. `then` runs in the background too."""
        self.wait()
        self._pending = self._uploader.submit(self._upload, checkpoint, then)

    def wait(self) -> None:
        """Raises what the last upload raised."""
        if self._pending:
            self._pending.result()

    def _download(self, key: str) -> list[np.ndarray]:
        with tempfile.TemporaryDirectory() as scratch:
            self.bucket.download(key, Path(scratch, ARRAYS))
            return read_arrays(Path(scratch, ARRAYS))

    def _upload(self, checkpoint: Checkpoint, then: Callable[[], None]) -> None:
        kept = [f"{step:012d}" for step in (checkpoint.history.step, self.step)]
        folder = f"{self.folder}/{kept[0]}"
        upload_arrays(self.bucket, f"{folder}/{ARRAYS}", checkpoint.variables + checkpoint.best)
        marker = Marker(dataset=self.dataset, variables=len(checkpoint.variables), history=checkpoint.history)
        self.bucket.save(f"{folder}/{MARKER}", marker)
        self.step = checkpoint.history.step
        for name in set(self.bucket.folders(self.folder)) - set(kept):
            self.bucket.delete_folder(f"{self.folder}/{name}")
        then()


def upload_arrays(bucket: Bucket, key: str, arrays: list[np.ndarray]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch, ARRAYS), *arrays)
        bucket.upload(Path(scratch, ARRAYS), key)
    if not bucket.exists(key):
        raise NodeFault(f"{bucket.locate(key)} was uploaded, and is not there.")
