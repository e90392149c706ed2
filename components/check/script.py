"""Finds a script's command that could not start, without running it."""

import ast
import re
import subprocess
from pathlib import Path

from tpuline.job.errors import BadInput, suggest

PYTHON_FILE = re.compile(r"\s*python[\d.]*\s+(?:-[uBO]+\s+)*((?:\./)?\w[\w./-]*\.py)(?:\s|$)")
BARE_FILE = re.compile(r"\s*(\w[\w.-]*\.py)(?:\s|$)")


def check_command(command: str, code: Path) -> None:
    """`code` is the job's folder. Raises BadInput."""
    parsed = subprocess.run(["bash", "-n", "-c", command], capture_output=True, text=True)
    if parsed.returncode:
        raise BadInput(f"script.run: bash cannot read the command. Check its quotes.\n{parsed.stderr.strip()}")
    if (bare := BARE_FILE.match(command)) and (code / bare[1]).is_file():
        raise BadInput(f"script.run: bash would not find {bare[1]}. Write `python {bare[1]}`.")
    if named := PYTHON_FILE.match(command):
        _check_file(named[1], code)


def _check_file(name: str, code: Path) -> None:
    if not (code / name).is_file():
        files = [file.relative_to(code).as_posix() for file in code.rglob("*.py")]
        fix = suggest(name, files) if files else "Put it there."
        raise BadInput(f"script.run: there is no {name} in the job file's folder. {fix}")
    try:
        ast.parse((code / name).read_bytes(), name, feature_version=(3, 11))
    except (SyntaxError, ValueError) as error:
        if isinstance(error, SyntaxError) and error.lineno:
            raise BadInput(f"{name}, line {error.lineno}: {error.msg}. Correct it: a node runs Python 3.11.") from None
        raise BadInput(f"Python cannot read {name} ({error}). Save it as UTF-8.") from None
