"""The folder of local runs."""

import os
from pathlib import Path


def home() -> Path:
    """Where local runs keep the emulator's state and, unless TPULINE_BUCKET names another, their bucket."""
    return Path(os.environ.get("TPULINE_HOME") or ".tpuline").absolute()
