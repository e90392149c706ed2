"""Calls to uv, the package installer."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from tpuline.job.errors import BadInput, TpulineError

TIMEOUT_SECONDS = 1800
UNREACHABLE = re.compile(r"Failed to fetch|error sending request|network was disabled", re.IGNORECASE)


class UvFailed(TpulineError):
    """The message is uv's own."""

    def explained(self, file: str, problem: str) -> TpulineError:
        """The requirements file is at fault, unless the network is."""
        if UNREACHABLE.search(str(self)):
            return TpulineError(f"{file} needs a package index, and none could be reached.\n{self}")
        return BadInput(f"{file} {problem}.\n{self}")


def uv(folder: Path, *arguments: str | Path, **lists: Iterable[str]) -> None:
    """Run uv in a folder. Each keyword is an option that takes a file, and holds that file's lines."""
    with tempfile.TemporaryDirectory() as scratch:
        # With the system's certificates it works behind a proxy that has its own.
        command = [find_uv_bin(), "--quiet", "--no-config", "--system-certs", "--color", "never", *arguments]
        for option, lines in lists.items():
            file = Path(scratch, f"{option}.txt")
            file.write_text("\n".join(lines))
            command += [f"--{option}", file]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise UvFailed(f"uv did not finish in {TIMEOUT_SECONDS // 60} minutes.") from None
    if done.returncode:
        raise UvFailed(done.stderr.strip())
