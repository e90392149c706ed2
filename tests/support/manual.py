"""Reads the manual's pages, and follows one as its reader would. docs/contributing.md has the conventions."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from support import ROOT, TPULINE

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
BLOCK = re.compile(r'^(?:<!-- not run: (.+) -->\n)?```(\w*)(?: title="(.+)")?\n((?:.*\n)*?)```$', re.MULTILINE)
PROMPTED = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SHOWN_AS = "~/work"
CUT = "..."


@dataclass
class Command:
    line: str
    shown: str | None
    """None in a block that shows no output."""
    printed: str = ""
    status: int | None = None

    @property
    def expected_status(self):
        return int(said[1]) if (said := re.search(r"# exits with (\d+)", self.line)) else 0

    @property
    def faults(self):
        """The page may leave lines out, and end a line early."""
        if self.status != self.expected_status:
            return [f"It exits with {self.status}."]
        if self.shown is None:
            return []
        printed, shown = (_lines(text) for text in (self.printed, self.shown))
        if printed and not shown:
            return ["The page shows none of its output."]
        rest = map(_steady, printed)
        for line in shown:
            start = _steady(line.removesuffix(CUT))
            if start and not any(each.startswith(start) if line.endswith(CUT) else each == start for each in rest):
                return [f"It does not print this line there: {line}"]
        return []


@dataclass
class Block:
    not_run: str
    language: str
    file: str
    text: str

    @property
    def commands(self):
        if self.language == "console":
            return [Command(*each) for each in PROMPTED.findall(self.text)]
        lines = re.findall(r"^(?:.*\\\n)*.+", self.text, re.MULTILINE) if self.language == "sh" else []
        return [Command(line, None) for line in lines]


def blocks(page, *languages):
    found = [Block(*each) for each in BLOCK.findall(page.read_text())]
    return [block for block in found if block.language in languages or not languages]


def follows_the_tutorial(page):
    return "<!-- after: tutorial.md -->" in page.read_text()


def follow(page, folder):
    """Writes the page's files and runs its commands, in order and in one shell. Gives the commands, as they went."""
    commands, script = [], []
    with TemporaryDirectory() as notes:
        for block in blocks(page):
            if block.file:
                script.append(f"mkdir -p $(dirname {block.file}); cat > {block.file} <<'END'\n{block.text}END")
            for command in () if block.not_run else block.commands:
                note = f"{notes}/{len(commands)}"
                script.append(f"{{ {command.line}\n}} > {note} 2>&1; echo $? > {note}.status")
                commands.append(command)
        _run("\n".join(script), folder)
        for number, command in enumerate(commands):
            printed = Path(notes, str(number)).read_text().replace(str(folder), SHOWN_AS)
            command.printed = re.sub(r" +$", "", printed.replace(sys.executable, "python"), flags=re.MULTILINE)
            command.status = int(Path(notes, f"{number}.status").read_text())
    return commands


def _run(script, folder):
    environment = {name: value for name, value in os.environ.items() if name not in ("TPULINE_HOME", "COLUMNS")}
    environment["PATH"] = f"{Path(TPULINE).parent}{os.pathsep}{environment['PATH']}"
    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def _lines(text):
    return [line for line in text.splitlines() if line.strip()]


def _steady(line):
    """Without what differs from run to run: numbers, ids, units of size, and so the widths of columns."""
    line = re.sub(r"\b(?:[0-9a-f]{8,}|(?<=\d-)[0-9a-f]{4})\b", "0", line)
    line = re.sub(r"-?\d(?:[\d,.]*\d)?(?:e[-+]?\d+)?(?: (?:[KMG]i?)?B\b)?", "#", line)
    return " ".join(line.split())
