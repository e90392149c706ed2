"""Runs a function in a process of its own, so that an abort in native code becomes an exception.

It takes multiprocessing's pipes, but not its processes. Those run the caller's main script again, which for
`tpuline.check` is the user's own, and they cannot start with an environment or an output file of their own.
"""

import faulthandler
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, Self

import psutil

from tpuline.cloud.processes import kill
from tpuline.cloud.storage.disk import disk_full, explaining_full_disk, is_full
from tpuline.job.errors import TpulineError

LOG_TAIL = 20_000
ORPHAN_SECONDS = 1
SIGNALLED = "Fatal Python error: "
FATAL = re.compile(r"^F\d{4} [^\]]+\] (.+)", re.MULTILINE)
"""How TensorFlow and libtpu log the reason for an abort."""


class Crash(TpulineError):
    """The child ended with no answer. The message is the end of its output, with the stack of a fatal signal."""

    @property
    def last_words(self) -> str:
        before = str(self).partition(SIGNALLED)[0]
        return "".join((FATAL.findall(before) or before.strip().splitlines())[-1:])[:500]


class Child:
    """A process that calls one function for each `ask`. A TpulineError in it is raised by `answer`."""

    def __init__(self, start: Callable[[Connection, Connection, IO[bytes]], int]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._line, far_end = Pipe()
        self._process = psutil.Process(start(self._line, far_end, self._log))
        self._parent = os.getpid()
        far_end.close()

    @classmethod
    def spawn(cls, function: str, environment: Mapping[str, str]) -> Self:
        """A fresh interpreter, which begins at once to import "module:function"."""

        def start(_: Connection, line: Connection, log: IO[bytes]) -> int:
            command = [sys.executable, "-P", "-m", __name__, function, str(line.fileno())]
            # Only libtpu is kept off the metadata server: in the cloud, the bucket's credentials come from there.
            variables = os.environ | {"TPU_SKIP_MDS_QUERY": "1"} | dict(environment)
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, pass_fds=[line.fileno()]
            ).pid

        return cls(start)

    @classmethod
    def fork(cls, function: Callable[..., Any]) -> Self:
        """A copy of this process, with its imports done. Safe only before TensorFlow's first operation."""

        def start(near_end: Connection, line: Connection, log: IO[bytes]) -> int:
            if pid := os.fork():
                return pid
            try:
                near_end.close()
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(log.fileno(), stream.fileno())
                _serve(function, line)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(1)

        return cls(start)

    def ask(self, *arguments: Any) -> None:
        with suppress(ConnectionError):  # `answer` reports it.
            self._line.send(arguments)

    def answer(self) -> Any:
        try:
            result = self._line.recv()
        except (EOFError, ConnectionError):
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL))
            last_words = self._log.read().decode(errors="replace")
            # The log lies there too, so the last words may be lost.
            raise (disk_full() if is_full(Path(tempfile.gettempdir())) else Crash(last_words)) from None
        if isinstance(result, TpulineError):
            raise result
        return result

    def is_alive(self) -> bool:
        try:
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def close(self) -> None:
        """End it, and all that it started."""
        kill([self._process])
        if os.getpid() == self._parent:  # A fork of the parent would wait for ever.
            self._process.wait()
        self._line.close()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _serve(function: Callable[..., Any], line: Connection) -> None:
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    with suppress(EOFError):
        while True:
            arguments = line.recv()
            try:
                with explaining_full_disk():
                    result = function(*arguments)
            except TpulineError as error:
                result = error
            line.send(result)


def _end_with(parent: int) -> None:
    """A model's code may never return, and a parent that is killed cannot end it."""
    while os.getppid() == parent:
        time.sleep(ORPHAN_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _serve(pkgutil.resolve_name(sys.argv[1]), Connection(int(sys.argv[2])))
