"""The work's output, sent to the bucket in parts, since an object cannot be appended to."""

import codecs
import os
import re
import threading
from collections.abc import Iterator

from tpuline.cloud.masking import masked_stream
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.base import now

PART_BYTES = 2**20
TOTAL_BYTES = 64 * 2**20
TAIL_BYTES = 4096
MARK = "event"
TIME = re.compile(r"^[\d-]{10}T[\d:.]{12}Z ", re.MULTILINE)


class Log:
    """Past either limit the oldest waiting output is dropped, so the log always holds the end."""

    def __init__(self, bucket: Bucket, folder: str, name: str, margin: str = "") -> None:
        self.bucket, self.folder, self.name, self.margin = bucket, folder, name, margin
        self.waiting, self.last = bytearray(), b""
        self.dropped = self.shipped = 0
        self.unsent, self.in_a_line = "", False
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
            self.waiting += self._stamped(output)
            self.dropped += max(0, len(self.waiting) - PART_BYTES)
            del self.waiting[:-PART_BYTES]

    def _stamped(self, output: bytes) -> bytes:
        """Each line opens with the time at which it began."""
        opening = (_time() + self.margin).encode()
        first, self.in_a_line = b"" if self.in_a_line else opening, not output.endswith(b"\n")
        return first + output[:-1].replace(b"\n", b"\n" + opening) + output[-1:]

    def _ship(self) -> None:
        with self.lock:
            gap = f"\n[{self.dropped:,} bytes of output left out]\n" if self.dropped else ""
            self.unsent = self.unsent[-PART_BYTES:] + gap + self.decoder.decode(self.waiting)
            self.waiting, self.dropped = bytearray(), 0
        if part := self.unsent.encode():
            self.bucket.write(_key(self.folder, self.name), part)
            self.shipped, self.unsent = self.shipped + len(part), ""


def mark(bucket: Bucket, folder: str, event: str) -> None:
    """Put a line in the log at once, so that it stands between what two nodes wrote."""
    bucket.write(_key(folder, MARK), f"{_time()}--- {event} ---\n".encode())


def _time() -> str:
    return f"{now():%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z "


def _key(folder: str, name: str) -> str:
    return f"{folder}/{now():%Y%m%dT%H%M%S.%f}-{name}.log"


def read_masked(descriptor: int) -> Iterator[bytes]:
    return masked_stream(iter(lambda: os.read(descriptor, 2**16), b""))


def last_lines(output: bytes) -> str:
    return "\n".join(output[-TAIL_BYTES:].decode(errors="replace").strip().splitlines()[-15:])
