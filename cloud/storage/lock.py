"""A lock on a whole bucket, for `prune` and `promote --from`. Runs never take it: they wait while it is held."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

import psutil

from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket, Conflict
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.damage import parse
from tpuline.job.errors import TpulineError

TERM_SECONDS = 40
TRUSTED_SECONDS = 20
"""A holder stops this long after its last renewal. The rest of the term allows for clocks that differ."""
RENEW_SECONDS = 5
POLL_SECONDS = 0.5

Result = TypeVar("Result")


class Turn(Stored):
    """It stays when it has expired, so that a reader can tell that someone has held the lock meanwhile."""

    id: str
    command: str
    host: str
    pid: int
    expires: float = 0

    @property
    def over(self) -> bool:
        return self.expires < time.time() or (self.host == socket.gethostname() and not psutil.pid_exists(self.pid))


class BucketLock:
    def __init__(self, bucket: Bucket, command: str) -> None:
        self.bucket = bucket
        self.turn = Turn(id=uuid.uuid4().hex, command=command, host=socket.gethostname(), pid=os.getpid())
        self.done = threading.Event()
        self.renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        while True:
            with suppress(Conflict):
                self._extend(wait_for_lock(self.bucket))
                self.renewer.start()
                return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        self.renewer.join()
        self.turn.expires = 0
        with suppress(TpulineError, OSError):  # It then lapses.
            self.bucket.save(layout.LOCK, self.turn, self._own_generation())

    def check(self) -> None:
        """Call it before each change: a laptop that has slept holds the lock no longer."""
        if not self.trusted:
            raise TpulineError(f"`{self.turn.command}` lost its lock on {self.bucket.url}, and stopped. Run it again.")

    @property
    def trusted(self) -> bool:
        return self.turn.expires - time.time() > TERM_SECONDS - TRUSTED_SECONDS

    def _renew(self) -> None:
        while not self.done.wait(RENEW_SECONDS) and self.trusted:
            with suppress(TpulineError, OSError):  # If the trouble lasts, `check` fails.
                self._extend(self._own_generation())

    def _extend(self, generation: int) -> None:
        turn = self.turn.model_copy(update={"expires": time.time() + TERM_SECONDS})
        self.bucket.save(layout.LOCK, turn, generation)
        self.turn = turn

    def _own_generation(self) -> int:
        turn, generation = _read(self.bucket)
        if turn is None or turn.id != self.turn.id:
            raise Conflict(layout.LOCK)
        return generation


def wait_for_lock(bucket: Bucket) -> int:
    """Returns once the lock is free, with its generation."""
    told = False
    while True:
        turn, generation = _read(bucket)
        if turn is None or turn.over:
            return generation
        if not told:
            told = True
            log.info("Waiting for `%s` on %s to finish.", turn.command, turn.host)
        time.sleep(POLL_SECONDS)


def undisturbed(bucket: Bucket, action: Callable[[], Result]) -> Result:
    """Do `action` again until nobody has held the lock meanwhile. The next holder then sees all that it wrote."""
    while True:
        before = wait_for_lock(bucket)
        result = action()
        if _read(bucket)[1] == before:
            return result


def _read(bucket: Bucket) -> tuple[Turn | None, int]:
    try:
        data, generation = bucket.read_with_generation(layout.LOCK)
    except FileNotFoundError:
        return None, 0
    return parse(data, Turn, bucket.locate(layout.LOCK)), generation
