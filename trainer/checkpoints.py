"""Checkpoints: written locally, uploaded in the background, and whole once their marker exists."""

import hashlib
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.trainer.history import History
from tpuline.trainer.model import read_arrays
from tpuline.trainer.strategy import NodeFault

ARRAYS = "arrays.npz"
MARKER = "marker.json"


class Marker(Stored):
    dataset: str
    sha256: str
    """Of the arrays' file."""
    variables: int
    """How many of the arrays are variables. The rest are the best weights."""
    history: History


@dataclass
class Checkpoint:
    """All that a run needs to go on. The place in the data and every random state follow from its step."""

    history: History
    variables: list[np.ndarray]
    best: list[np.ndarray]


class Unusable(Exception):
    """Why a checkpoint is passed over."""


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
                if checkpoint := self._read(folder):
                    self.step = checkpoint.history.step
                    return checkpoint
            except Unusable as reason:
                self.warnings.append(f"The checkpoint of step {name.lstrip('0')} was passed over: {reason}.")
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

    def _read(self, folder: str) -> Checkpoint | None:
        """None where the upload never finished."""
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, ARRAYS)
            try:
                if not (marker := self.bucket.find(f"{folder}/{MARKER}", Marker)):
                    return None
                if marker.dataset != self.dataset:
                    raise Unusable("the data has changed")
                self.bucket.download(f"{folder}/{ARRAYS}", file)
            except (FileNotFoundError, ValidationError):
                raise Unusable("it is damaged") from None
            if _sha256(file) != marker.sha256:
                raise Unusable("it is damaged")
            arrays = read_arrays(file)
        return Checkpoint(marker.history, arrays[: marker.variables], arrays[marker.variables :])

    def _upload(self, checkpoint: Checkpoint, then: Callable[[], None]) -> None:
        kept = [f"{step:012d}" for step in (checkpoint.history.step, self.step)]
        folder = f"{self.folder}/{kept[0]}"
        sha256 = upload_arrays(self.bucket, f"{folder}/{ARRAYS}", checkpoint.variables + checkpoint.best)
        marker = Marker(
            dataset=self.dataset, sha256=sha256, variables=len(checkpoint.variables), history=checkpoint.history
        )
        self.bucket.save(f"{folder}/{MARKER}", marker)
        self.step = checkpoint.history.step
        for name in set(self.bucket.folders(self.folder)) - set(kept):
            self.bucket.delete_folder(f"{self.folder}/{name}")
        then()


def upload_arrays(bucket: Bucket, key: str, arrays: list[np.ndarray]) -> str:
    """Returns the file's checksum."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, ARRAYS)
        # NumPy's format has no bfloat16, and float32 holds it exactly.
        np.savez(file, *(array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in arrays))
        bucket.upload(file, key)
        if not bucket.exists(key):
            raise NodeFault(f"{bucket.locate(key)} was uploaded, and is not there.")
        return _sha256(file)


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
