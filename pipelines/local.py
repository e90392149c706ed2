"""Runs the pipeline on this machine through kfp.local, in a process of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import psutil

from tpuline.cloud.processes import driver_of, kill, started_here
from tpuline.cloud.storage.disk import disk_full, is_full, keep_reserve, places

EXECUTOR = "kfp.dsl.executor_main"


@dataclass
class Emulation:
    home: str
    faults: Sequence[str] = ()
    replicas: int | None = None


@dataclass
class LocalBackend:
    emulation: Emulation | None = None
    """Without it, the steps call Google's own APIs."""
    log: Path = Path(os.devnull)
    detach: bool = False

    def submit(self, parameters: dict[str, str]) -> str:
        if self.emulation:
            from tpuline.cloud.emulator.state import open_state

            with open_state(Path(self.emulation.home)):
                pass  # The driver has only its log in which to say that the state is damaged.
            for root in {self.emulation.home, unquote(parameters["bucket"])}:
                if "://" not in root:
                    keep_reserve(Path(root))
        request = json.dumps([parameters, self.emulation and asdict(self.emulation)])
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            driver = psutil.Popen(
                [sys.executable, "-P", "-m", __name__, request],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=self.detach,
            )
        return f"{driver.pid} {parameters['run']} {socket.gethostname()}"

    def running(self, handle: str) -> bool:
        return driver_of(handle) is not None

    def ending(self, handle: str) -> str | None:
        """Of a pipeline that another machine runs, nothing is known."""
        if not started_here(handle) or self.running(handle):
            return None
        return str(disk_full()) if is_full(*places().values()) else ""

    def cancel(self, handle: str) -> None:
        # Only the step is stopped. The driver lives on to run the exit handler.
        with suppress(psutil.Error):
            for process in driver.children() if (driver := driver_of(handle)) else []:
                if EXECUTOR in process.cmdline():
                    process.terminate()

    def kill(self, handle: str) -> None:
        """The driver too, so the caller has to do the exit handler's work."""
        if driver := driver_of(handle):
            kill([driver])


def run_spec(spec: dict[str, Any], parameters: dict[str, str]) -> None:
    """Run a compiled pipeline here. How it went is in the run's record."""
    from kfp import components, local

    # kfp.local rewrites "python3" in any path that it passes on, so its own files go where that cannot occur.
    with tempfile.TemporaryDirectory() as root:
        runner = local.SubprocessRunner(use_venv=False)
        local.init(runner, pipeline_root=root, workspace_root=f"{root}/workspace", raise_on_error=False)
        components.load_component_from_text(json.dumps(spec))(**parameters)


def _drive(parameters: dict[str, str], emulation: dict[str, Any] | None) -> None:
    # A terminal's Ctrl-C reaches the whole group, but only `cancel` may stop a step. Steps inherit the first line.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    # The folder that a run starts in may hold a user's own yaml.py or tokenize.py.
    os.environ["PYTHONSAFEPATH"] = "1"
    from tpuline.cloud.emulator.local import serve
    from tpuline.pipelines.graph import compiled

    emulated = emulation and Emulation(**emulation)
    with serve(Path(emulated.home), emulated.faults, emulated.replicas) if emulated else nullcontext():
        run_spec(compiled(), parameters)


if __name__ == "__main__":
    _drive(*json.loads(sys.argv[1]))
