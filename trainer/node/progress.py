"""How the work speaks to the agent and to the emulator that injects faults, and what is said for it if it crashes."""

import os
import signal
import time
from pathlib import Path
from threading import Event

from tpuline.cloud.storage.folder import replacing
from tpuline.job.documents.node import OUT_OF_MEMORY, Progress


def write_progress(file: Path, progress: Progress) -> None:
    with replacing(file) as partial:
        partial.write_text(progress.model_dump_json())


def halt_step() -> int | None:
    """The step at which a rehearsed fault strikes."""
    if (file := os.environ.get("TPULINE_HALT_FILE")) and Path(file).with_name("spared").exists():
        return None
    return int(step) if (step := os.environ.get("TPULINE_HALT_AT")) else None


def halt() -> None:
    """Tell the emulator that the step is reached, and never return."""
    time.sleep(0.3)  # For a heartbeat to carry the last progress.
    if file := os.environ.get("TPULINE_HALT_FILE"):  # The first host's.
        Path(file).touch()
    Event().wait()


def after_crash(progress: Progress, status: int, output: str, asked_to_stop: bool) -> Progress:
    if status == -signal.SIGTERM:
        if asked_to_stop:
            return progress.model_copy(update={"phase": "stopped"})
        return progress.failed("The trainer was terminated, as when a machine shuts down.", retry=True)
    for_memory = status == -signal.SIGKILL or bool(OUT_OF_MEMORY.search(output))
    # An abort while the TPU is being opened is the node's fault. Later, the same work would abort again.
    retry = status < 0 and not for_memory and progress.phase == "starting"
    return progress.failed(describe_end("The trainer", status, output), retry)


def describe_end(subject: str, status: int, output: str) -> str:
    if status >= 0:
        cause = f"exited with status {status}"
    elif status == -signal.SIGKILL:
        cause = "was killed (SIGKILL), most likely because the host ran out of memory"
    else:
        cause = f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"{subject} {cause}." + (f" Its last output:\n{output}" if output else "")
