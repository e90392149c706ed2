"""The work's output, sent to the bucket in parts, since an object cannot be appended to."""

import codecs
import os
import textwrap
import threading
from collections.abc import Iterator

from tpuline.cloud.bucket import Bucket
from tpuline.cloud.masking import masked_stream
from tpuline.job.base import now

PART_BYTES = 2**20
TOTAL_BYTES = 64 * 2**20
TAIL_BYTES = 4096


class Log:
    """Past either limit the oldest waiting output is dropped, so the log always holds the end."""

    def __init__(self, bucket: Bucket, folder: str, name: str, margin: str = "") -> None:
        self.bucket, self.folder, self.name, self.margin = bucket, folder, name, margin
        self.waiting, self.last = bytearray(), b""
        self.dropped = self.shipped = 0
        self.unsent = ""
        # A part may end in the middle of a character.
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.lock = threading.Lock()
        source, self.pipe = os.pipe()
        self.reader = threading.Thread(target=self._read, args=(source,), daemon=True)
        self.reader.start()

    def tail(self) -> str:
        return last_lines(self.last)

    def ship(self) -> None:
        if self.shipped < TOTAL_BYTES:
            self._ship()

    def drain(self) -> None:
        """Take in the rest, once the writers have ended."""
        os.close(self.pipe)
        self.reader.join(timeout=5)

    def close(self) -> None:
        self._ship()

    def _read(self, source: int) -> None:
        for output in read_masked(source):
            self._add(output)
        os.close(source)

    def _add(self, output: bytes) -> None:
        with self.lock:
            self.last = (self.last + output)[-TAIL_BYTES:]
            self.waiting += output
            self.dropped += max(0, len(self.waiting) - PART_BYTES)
            del self.waiting[:-PART_BYTES]

    def _ship(self) -> None:
        with self.lock:
            gap = f"\n[{self.dropped:,} bytes of output left out]\n" if self.dropped else ""
            self.unsent = self.unsent[-PART_BYTES:] + gap + self.decoder.decode(self.waiting)
            self.waiting, self.dropped = bytearray(), 0
        if part := textwrap.indent(self.unsent, self.margin).encode():
            self.bucket.write(f"{self.folder}/{now():%Y%m%dT%H%M%S.%f}-{self.name}.log", part)
            self.shipped, self.unsent = self.shipped + len(part), ""


def read_masked(descriptor: int) -> Iterator[bytes]:
    return masked_stream(iter(lambda: os.read(descriptor, 2**16), b""))


def last_lines(output: bytes) -> str:
    return "\n".join(output[-TAIL_BYTES:].decode(errors="replace").strip().splitlines()[-15:])
