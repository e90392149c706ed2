"""Who is at this keyboard, and what their job's folder has checked out."""

import getpass
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from tpuline.job.documents.origin import UNKNOWN, Commit


def user() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("GITHUB_ACTOR") or getpass.getuser()
    return UNKNOWN


def commit_of(job_file: Path) -> Commit | None:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(job_file.absolute().parent), *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace").strip()

    with suppress(OSError, subprocess.CalledProcessError):
        changes = git("status", "--porcelain", "--untracked-files=no", ".")
        return Commit(commit=git("rev-parse", "HEAD"), dirty=bool(changes))
    return None
