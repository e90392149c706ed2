"""The rules of .gitignore and .gcloudignore files, from the repository's root down."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec, Pattern

from tpuline.job.errors import BadInput

NAMES = (".gitignore", ".gcloudignore")
INCLUDE = "#!include:"
"""How a .gcloudignore takes in another file's rules."""


@dataclass(frozen=True)
class Ignores:
    rules: tuple[tuple[Path, GitIgnoreSpec], ...] = ()
    """With the file of each. A later one overrules an earlier."""

    @classmethod
    def above(cls, folder: Path) -> Self:
        """Less those that ignore the folder itself: a job in an ignored folder still needs its code."""
        parents = []
        for child in folder, *folder.parents[:-1]:
            if (child / ".git").exists():
                break
            parents.append(child.parent)
        rules = []
        for file in (parent / name for parent in reversed(parents) for name in NAMES):
            way = f"{folder.relative_to(file.parent).as_posix()}/"
            rules.append((file, GitIgnoreSpec([each for each in _read(file).patterns if not each.match_file(way)])))
        return cls(tuple(rule for rule in rules if rule[1].patterns))

    def inside(self, folder: Path) -> Self:
        own = ((folder / name, _read(folder / name)) for name in NAMES)
        return type(self)((*self.rules, *(rule for rule in own if rule[1].patterns)))

    def source(self, path: Path, is_folder: bool) -> str | None:
        """The name of the file that ignores this path, if one does."""
        for file, spec in reversed(self.rules):
            name = path.relative_to(file.parent).as_posix() + "/" * is_folder
            if (ignored := spec.check_file(name).include) is not None:
                return file.name if ignored else None
        return None


def _read(file: Path) -> GitIgnoreSpec:
    patterns: list[Pattern] = []
    for line in _lines(file):
        for rule in _lines(file.parent / line.removeprefix(INCLUDE).strip()) if line.startswith(INCLUDE) else [line]:
            with suppress(ValueError, re.error):  # Git, too, passes over a line that is no pattern.
                patterns += GitIgnoreSpec.from_lines([rule]).patterns
    return GitIgnoreSpec(patterns)


def _lines(file: Path) -> list[str]:
    text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
    if "\0" in text:
        raise BadInput(f"{file} looks like UTF-16, so its rules would ignore nothing. Save it as UTF-8.")
    return text.splitlines()
