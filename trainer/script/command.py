"""A job's command, as bash is to run it."""

import re
import shlex
from pathlib import Path

STRICT = Path(__file__).with_name("strict.sh")
LENIENT = re.compile(r"\bset +\+e")
TESTS = re.compile(
    r"\|\||\$\?|\(\(|(?<![^\s;&|(])(if|while|until|test|grep|cmp|diff|command|which|type|trap|!|\[\[?)\s"
)
"""Where a command may expect a failure."""


def bash_command(command: str, file: Path) -> list[str]:
    """Through a file: given `-c`, bash forgets a failure in a background pipe that ends before its `wait`."""
    modes = "tpuline_lenient=1; " if LENIENT.search(command) else ""
    if "&&" in command and not modes and not TESTS.search(command):
        modes = "tpuline_tests_nothing=1; "
    # On the command's first line, so that errors name the right ones.
    file.write_text(f"{modes}source {shlex.quote(str(STRICT))}; {command}\n", "utf-8")
    return ["bash", str(file)]
