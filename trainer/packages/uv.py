"""Calls to uv, the package installer."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from google.auth.exceptions import GoogleAuthError
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tpuline.cloud.auth import access_token, not_signed_in
from tpuline.cloud.installer import index_variables
from tpuline.job.errors import BadInput, TpulineError

TIMEOUT_SECONDS = 1800
UNREACHABLE = re.compile(r"Failed to fetch|error sending request|network was disabled", re.IGNORECASE)
REFUSAL = re.compile(r"401 Unauthorized|403 Forbidden|410 Gone|451 Unavailable For Legal Reasons")
UNAVAILABLE = [
    re.compile(r"for url \(\S*/([\w.-]+?)(?:/|-\d[^/\s]*)(?:\?\S*)?\)"),
    re.compile(r"([\w.-]+)(?:\[\S*\])?(?:\{[^}]*\})? was not found in the package registry"),
    re.compile(r"(?:no versions?|only the following versions) of ([\w.-]+)"),
    re.compile(r"Because only ([\w.-]+)[^\n]*? (?:is|are) available"),
]
"""How uv names a package that it could not get: by the address of its page or file, or as one with no fit version."""


class Refused(TpulineError):
    """An index answered, and would not serve a package. Asking again would not help."""


class UvFailed(TpulineError):
    """The message is uv's own."""

    def explained(self, file: str, problem: str) -> TpulineError:
        """The requirements file is at fault, unless the index or the network is."""
        if (status := REFUSAL.search(str(self))) and (package := self._unavailable_package()):
            return Refused(
                f"The package index refused {package} ({status[0]}), which {file} needs. Ask the index's owner to "
                "serve it, check your credentials, or name an index that you may use: in the stack's "
                f"tpuline:package_index, or on this machine in UV_DEFAULT_INDEX.\n{self}"
            )
        if UNREACHABLE.search(str(self)):
            return TpulineError(f"{file} needs a package index, and none could be reached.\n{self}")
        return BadInput(f"{file} {problem}.\n{self}")

    def _unavailable_package(self) -> str | None:
        found = next(filter(None, (pattern.search(str(self)) for pattern in UNAVAILABLE)), None)
        return canonicalize_name(found[1]) if found else None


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
            # A line break could fall inside a phrase that is sought.
            variables = os.environ | index_variables(access_token) | {"UV_NO_WRAP": "1"}
            done = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
            )
        except GoogleAuthError as error:
            raise TpulineError(f"The package index needs your Google account. {not_signed_in(error)}") from None
        except subprocess.TimeoutExpired:
            raise UvFailed(f"uv did not finish in {TIMEOUT_SECONDS // 60} minutes.") from None
    if done.returncode:
        raise UvFailed(done.stderr.strip())
