"""A job's command, as bash is to run it."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

STRICT = Path(__file__).with_name("strict.sh")
FIRST_WORD = r"(?:^|[;&|({]|\b(?:do|then|else)\s)\s*"
LENIENT = re.compile(r"\bset +\+e")
TRAP = re.compile(FIRST_WORD + r"trap\s", re.MULTILINE)
TEST = re.compile(
    r"\|\||(?<!\$)\(\(|" + FIRST_WORD + r"(?:(?:el)?if|while|until|test|grep|ls|cmp|diff|command|which|type|!|\[\[?)\s"
)
STATEMENT = re.compile(r"(?:.*(?:\\|&&|\|)[ \t]*\n)*.*\n")
"""A line, with those that it runs on into."""


def bash_command(command: str, file: Path) -> list[str]:
    """Through a file: given `-c`, bash forgets a failure in a background pipe that ends before its `wait`."""
    lenient = bool(LENIENT.search(command))
    # A trap of the user's own would be cut short.
    chains = "" if lenient or TRAP.search(command) else " ".join(map(str, _chains(command)))
    modes = f"tpuline_lenient={'1' * lenient} tpuline_chains=' {chains} '"
    # On the command's first line, so that errors name the right ones.
    file.write_text(f"{modes}; source {shlex.quote(str(STRICT))}; {command}\n", "utf-8")
    return ["bash", str(file)]


def _chains(command: str) -> Iterator[int]:
    """The numbers of the lines that join programs with `&&`, and test nothing."""
    line = 1
    for statement in STATEMENT.findall(f"{command}\n"):
        first, line = line, line + statement.count("\n")
        if "&&" in statement and not TEST.search(statement):
            yield from range(first, line)
