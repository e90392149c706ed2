"""How the work speaks to the agent, and to the emulator that injects faults."""

import os
import time
from pathlib import Path
from threading import Event

from tpuline.cloud.folder import replacing
from tpuline.job.node import Progress


def write_progress(file: Path, progress: Progress) -> None:
    with replacing(file) as partial:
        partial.write_text(progress.model_dump_json())


def halt_step() -> int | None:
    """The step at which a rehearsed fault strikes."""
    return int(step) if (step := os.environ.get("TPULINE_HALT_AT")) else None


def halt() -> None:
    """Tell the emulator that the step is reached, and never return."""
    time.sleep(0.3)  # For a heartbeat to carry the last progress.
    Path(os.environ["TPULINE_HALT_FILE"]).touch()
    Event().wait()
