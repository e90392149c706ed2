"""Keeps the run's output in the bucket up to date while the script runs, so that it can be watched."""

import re
import shutil
import time
import uuid
from contextlib import suppress

from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.job import layout
from tpuline.job.errors import listed
from tpuline.trainer.script.leaks import Leaks
from tpuline.trainer.script.results import Listing, Results

PAUSE_SECONDS = 2
PAUSE_FACTOR = 10
"""A pause lasts so many times as long as the sending before it."""
GROWING_BYTES = 32 * 2**20
"""A larger file is sent only once it stands still."""
OTHER_HOST = re.compile(r"/host-\d+/")


class Delivery:
    """It deletes only what it saw the script delete. What an earlier node wrote after its last checkpoint stays."""

    def __init__(self, bucket: Bucket, run: str, worker: int, results: Results) -> None:
        self.bucket, self.run, self.worker, self.results = bucket, run, worker, results
        self.folder = layout.output(run) + (f"/host-{worker}" if worker else "")
        self.earlier_folder, self.earlier = "", dict[str, int]()
        self.seen = results.listing()
        self.found = {entry.key: entry.size for entry in bucket.entries(self.folder)}
        """What earlier nodes delivered."""
        self.sent: Listing = dict.fromkeys(self.seen, (-1, -1))
        self.due = time.monotonic() + PAUSE_SECONDS

    def begin(self, maker: str) -> None:
        """Move aside what other code left beyond its checkpoint. It must not pass for this code's, nor be lost."""
        bucket, note, output = self.bucket, layout.output_maker(self.run, self.worker), layout.output(self.run)
        before = bucket.read(note).decode() if bucket.exists(note) else "first"
        if before == maker:
            return
        self.earlier_folder, restored = layout.earlier_output(self.run, before), self._sizes()
        self.earlier = {
            key: size
            for key, size in self.found.items()
            if size != restored.get(key) and not OTHER_HOST.match(key.removeprefix(self.folder))
        }

        def move(key: str) -> None:
            with bucket.filling(self.earlier_folder + key.removeprefix(output)) as file:
                bucket.download(key, file)
            bucket.delete(key)

        in_parallel(move, self.earlier)
        bucket.write(note, maker.encode())

    @property
    def warnings(self) -> list[str]:
        sizes = self._sizes()
        lost = [key.removeprefix(f"{self.folder}/") for key, size in self.earlier.items() if sizes.get(key, -1) < size]
        place = self.bucket.locate(self.earlier_folder)
        if not lost:
            return []
        return [
            f"The run's earlier code wrote more to {listed(lost)} than the changed code has. "
            f"The earlier files are kept in {place}."
        ]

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

        stale = {name for name in self.results.deleted.copy() if self._key(name) in self.found}
        gone = (self.sent.keys() | stale) - self.seen.keys()
        in_parallel(self.bucket.delete, map(self._key, gone))
        for name in gone:
            self.found.pop(self._key(name), None)
        self.sent = {name: stamp for name, stamp in self.sent.items() if name not in gone}
        in_parallel(send, [name for name in names if self.seen[name] != self.sent.get(name)])

    def _sizes(self) -> dict[str, int]:
        return {self._key(name): size for name, (size, _) in self.seen.items()}

    def _key(self, name: str) -> str:
        return f"{self.folder}/{name.removeprefix('output/')}"
