"""Keeps the run's output in the bucket up to date while the script runs, so that it can be watched."""

import shutil
import time
import uuid
from contextlib import suppress

from tpuline.cloud.bucket import Bucket, in_parallel
from tpuline.trainer.script.leaks import Leaks
from tpuline.trainer.script.results import Listing, Results

PAUSE_SECONDS = 2
PAUSE_FACTOR = 10
"""A pause lasts so many times as long as the sending before it."""
GROWING_BYTES = 32 * 2**20
"""A larger file is sent only once it stands still."""


class Delivery:
    """It deletes only what it saw the script delete. What an earlier node wrote after its last checkpoint stays."""

    def __init__(self, bucket: Bucket, folder: str, results: Results) -> None:
        self.bucket, self.folder, self.results = bucket, folder, results
        self.seen = results.listing()
        self.sent: Listing = dict.fromkeys(self.seen, (-1, -1))
        self.due = time.monotonic() + PAUSE_SECONDS

    def poll(self) -> None:
        if (started := time.monotonic()) >= self.due:
            before, self.seen = self.seen, self.results.listing()
            self._send({name for name, now in self.seen.items() if now[0] < GROWING_BYTES or now == before.get(name)})
            self.due = time.monotonic() + max(PAUSE_SECONDS, PAUSE_FACTOR * (time.monotonic() - started))

    def finish(self, leaks: Leaks) -> None:
        """Once the script has ended."""
        self.seen = self.results.listing()
        self._send(set(self.seen), leaks)

    def _send(self, names: set[str], leaks: Leaks | None = None) -> None:
        def send(name: str) -> None:
            file, copy, heard = self.results.work / name, self.results.work / f"sending-{uuid.uuid4().hex}", Leaks()
            with suppress(FileNotFoundError):
                # What is searched for secrets must be what is sent.
                copy.symlink_to(file) if leaks else shutil.copyfile(file, copy)
                if self.results.admit(copy, name, leaks or heard):
                    self.bucket.upload(copy, self._key(name))
                    if not heard.masked:  # Such a file passes once more at the end, to be warned of.
                        self.sent[name] = self.seen[name]
            copy.unlink(missing_ok=True)

        gone = self.sent.keys() - self.seen.keys()
        in_parallel(self.bucket.delete, map(self._key, gone))
        self.sent = {name: stamp for name, stamp in self.sent.items() if name not in gone}
        in_parallel(send, [name for name in names if self.seen[name] != self.sent.get(name)])

    def _key(self, name: str) -> str:
        return f"{self.folder}/{name.removeprefix('output/')}"
