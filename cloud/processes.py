"""Starting processes and ending them. It imports nothing of tpuline's, since a group's watcher runs it as a script."""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

GROUP = "TPULINE_PROCESS_GROUP"
# It reads a pipe that only the parent holds open, and so learns even of a SIGKILL.
WATCHER = 'trap "" TERM HUP INT; read _; "$@"; kill -KILL 0'


def kill(processes: Iterable[psutil.Process]) -> None:
    """With their descendants."""
    doomed = list(processes)
    for process in doomed.copy():
        with suppress(psutil.Error):
            doomed += process.children(recursive=True)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


def marked(variable: str, mark: str | Path) -> list[psutil.Process]:
    """The other processes whose variable holds this mark, or a path below it."""
    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if Path(process.environ().get(variable, "")).is_relative_to(mark):
                found.append(process)
    return found


def kill_marked(variable: str, mark: str | Path) -> None:
    """Returns once all are gone. A descendant may leave its parent and its group, but it still carries the mark."""
    while doomed := marked(variable, mark):
        kill(doomed)
        time.sleep(0.01)


def started_here(handle: str) -> bool:
    """Whether this machine started the local pipeline. A shared bucket holds other machines' runs too."""
    return handle.split()[-1] == socket.gethostname()


def driver_of(handle: str) -> psutil.Process | None:
    """The process that runs a local pipeline, while it lives."""
    pid, run, _ = handle.split()
    with suppress(psutil.Error):
        process = psutil.Process(int(pid))
        # Process ids are reused. A command line is briefly empty while a process starts.
        if process.status() != psutil.STATUS_ZOMBIE and run in (" ".join(process.cmdline()) or run):
            return process
    return None


class ProcessGroup:
    """Child processes that end together, and never outlive the process that started them."""

    def __init__(self) -> None:
        self.mark = uuid.uuid4().hex
        command = ["sh", "-c", WATCHER, "sh", sys.executable, "-P", __file__, self.mark]
        self.watcher = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        self.members = [self.watcher]

    def start(self, command: list[str], folder: Path, variables: dict[str, str], output: int) -> subprocess.Popen:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | variables | {GROUP: self.mark},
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
        kill_marked(GROUP, self.mark)


def detach(arguments: list[str], log: Path, env: dict[str, str]) -> list[float]:
    """Run `python -m ...` as nobody's child, so that it outlives this command. Returns its id and start time."""
    log.parent.mkdir(parents=True, exist_ok=True)
    command = ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", sys.executable, "-P", "-m", *arguments]
    with log.open("a") as errors:
        pid = subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=errors,
            env=os.environ | env,
            cwd=log.parent,
            start_new_session=True,
        )
    with suppress(psutil.Error):
        return [int(pid), psutil.Process(int(pid)).create_time()]
    return [int(pid), 0]


def alive(identity: list[float] | None) -> bool:
    if identity:
        with suppress(psutil.Error):
            process = psutil.Process(int(identity[0]))
            # The start time tells a reused id. It drifts a little when the system's clock is set.
            return abs(process.create_time() - identity[1]) < 5 and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set variables meanwhile, for this process and those that it starts."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


if __name__ == "__main__":
    kill_marked(GROUP, sys.argv[1])
