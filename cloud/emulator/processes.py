"""Processes that belong to the emulated cloud, and so outlive the command that started them."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "TPULINE_MACHINE"


def detach(arguments: list[str], log: Path, env: dict[str, str]) -> list[float]:
    """Run `python -m ...` as nobody's child. Returns its id and start time."""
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


def kill_marked(folder: Path) -> None:
    """Kill every process whose machine lies in the folder, with its descendants, as a power cut would."""
    while doomed := marked(folder):
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()


def marked(folder: Path) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if Path(process.environ().get(MARK, "")).is_relative_to(folder) and pid != os.getpid():
                found += [process, *process.children(recursive=True)]
    return found
