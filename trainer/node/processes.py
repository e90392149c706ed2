"""Child processes that end together, and never outlive the process that started them."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "TPULINE_PROCESS_GROUP"
# It reads a pipe that only the parent holds open, and so learns even of a SIGKILL.
WATCHER = 'trap "" TERM HUP INT; read _; "$@"; kill -KILL 0'


class ProcessGroup:
    def __init__(self) -> None:
        self.mark = uuid.uuid4().hex
        command = ["sh", "-c", WATCHER, "sh", sys.executable, "-P", __file__, self.mark]
        self.watcher = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        self.members = [self.watcher]

    def start(self, command: list[str], folder: Path, variables: dict[str, str], output: int) -> subprocess.Popen:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | variables | {MARK: self.mark},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=self.watcher.pid,
        )
        self.members.append(process)
        return process

    @property
    def running(self) -> bool:
        return self.watcher.returncode is None

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.watcher.pid, number)

    def end(self) -> None:
        """Returns once all are gone: a TPU takes one process at a time."""
        self.send(signal.SIGKILL)
        for process in self.members:
            process.communicate()
        kill_marked(self.mark)


def kill_marked(mark: str) -> None:
    """A descendant may leave the process group, but it still carries the mark."""
    while marked := [found for found in psutil.process_iter(["environ"]) if _mark_of(found) == mark]:
        for process in marked:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.01)


def _mark_of(process: psutil.Process) -> str | None:
    return (process.info["environ"] or {}).get(MARK)


if __name__ == "__main__":
    kill_marked(sys.argv[1])
