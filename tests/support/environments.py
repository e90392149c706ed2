"""Environments that take minutes to install, and so are kept in .venv between runs of the tests."""

from pathlib import Path

from filelock import FileLock

from tpuline.job.base import digest

KEPT = Path(__file__).parents[2] / ".venv" / "kept"


def kept_python(pins, install):
    """The interpreter of the environment for these pins. `install` is given its folder, once."""
    folder = KEPT / digest(pins)
    KEPT.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "whole").exists():
            install(folder)
            (folder / "whole").touch()
    return folder / "bin" / "python"
