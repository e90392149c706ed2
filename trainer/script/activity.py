"""What a script's processes are doing, as the system sees it. It is the same for any framework."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

DEVICE_FILES = {"TPU": re.compile(r"/dev/(accel|vfio/)\d+"), "GPU": re.compile(r"/dev/nvidia\d+")}
BUSY_SHARE = 0.05
"""Of one core. Idle threads that poll use less."""
WINDOW_SECONDS = 1.0


class Activity:
    """Of this process's descendants."""

    def __init__(self) -> None:
        self.device = "CPU"
        self.cpu_seconds, self.measured_at = 0.0, time.monotonic()

    def busy(self) -> bool:
        """Whether they computed in the window that has just closed."""
        elapsed = time.monotonic() - self.measured_at
        if elapsed < WINDOW_SECONDS:
            return False
        processes = descendants()
        if self.device == "CPU":
            self.device = device_behind(file for process in processes for file in _open_files(process))
        before, self.cpu_seconds = self.cpu_seconds, sum(map(_cpu_seconds, processes))
        self.measured_at = time.monotonic()
        return self.cpu_seconds - before > BUSY_SHARE * elapsed


def device_behind(open_files: Iterable[str]) -> str:
    files = list(open_files)
    return next((device for device, path in DEVICE_FILES.items() if any(map(path.fullmatch, files))), "CPU")


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def signal_descendants(number: int) -> None:
    for process in descendants():
        with suppress(psutil.Error):
            process.send_signal(number)


def _open_files(process: psutil.Process) -> Iterator[str]:
    # psutil lists only regular files.
    with suppress(OSError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                yield os.fspath(descriptor.readlink())


def _cpu_seconds(process: psutil.Process) -> float:
    try:
        return sum(process.cpu_times()[:4])  # Its own, and that of its children that have ended.
    except psutil.Error:
        return 0
