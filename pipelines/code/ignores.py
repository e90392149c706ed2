"""The rules of .gitignore and .gcloudignore files, from the repository's root down."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec, Pattern

from tpuline.job.errors import BadInput

NAMES = (".gitignore", ".gcloudignore")
INCLUDE = "#!include:"
"""How a .gcloudignore takes in another file's rules."""


@dataclass(frozen=True)
class Rule:
    """As in git, it holds for what it names. pathspec's own would let `!conf/` bring back all that lies in conf."""

    whole: Pattern
    last_part: Pattern
    depth: int | None
    """How many folders lie above what it names, where that is fixed."""

    @classmethod
    def of(cls, text: str) -> Self:
        text = re.sub(r"/\*\*\s*$", "/**/*", text)  # What lies inside, and not the folder.
        *folders, last = re.split(r"/(?=\s*[^/\s])", text.removeprefix("!"))
        whole, last_part = GitIgnoreSpec.from_lines([text, f"/{last}"]).patterns
        return cls(whole, last_part, sum(map(bool, folders)) if folders and "**" not in folders else None)

    def names(self, path: str, name: str) -> bool:
        deep_enough = self.depth in (None, path.rstrip("/").count("/"))
        return bool(deep_enough and self.last_part.match_file(name) and self.whole.match_file(path))


@dataclass(frozen=True)
class RuleFile:
    name: str
    rules: list[Rule]
    folder: Path
    way: Path = Path()
    """From the file to that folder."""

    def ignores(self, path: Path, is_folder: bool) -> bool | None:
        """None if no rule names it."""
        inside, end = self.way / path.relative_to(self.folder), "/" * is_folder
        whole, name = inside.as_posix() + end, inside.name + end
        return next((rule.whole.include for rule in reversed(self.rules) if rule.names(whole, name)), None)


@dataclass(frozen=True)
class Ignores:
    files: tuple[RuleFile, ...] = ()
    """A later one overrules an earlier."""

    def arriving_at(self, folder: Path) -> Self:
        """With the rules above the real place of the job's folder, or of a linked one."""
        real, parents = folder.resolve(), []
        for child in real, *real.parents[:-1]:
            if (child / ".git").exists():
                break
            parents.append(child.parent)
        files = []
        for parent in reversed(parents):
            for file in _rule_files(parent):
                way = real.relative_to(parent)
                # A job in a folder that is ignored whole, as by `*`, still needs its code.
                if file.ignores(real, True):
                    others = [rule for rule in file.rules if not rule.names(f"{way.as_posix()}/", f"{way.name}/")]
                    file = replace(file, rules=others)
                files.append(replace(file, folder=folder, way=way))
        return type(self)((*files, *self.files))

    def inside(self, folder: Path) -> Self:
        return type(self)((*self.files, *_rule_files(folder)))

    def source(self, path: Path, is_folder: bool) -> str | None:
        """The name of the file that ignores this path, or the file that it links to."""
        for file in reversed(self.files):
            if (ignored := file.ignores(path, is_folder)) is not None:
                return file.name if ignored else None
        if path.is_symlink() and path.is_file():
            real = path.resolve()
            return Ignores().arriving_at(real.parent).inside(real.parent).source(real, False)
        return None


def _rule_files(folder: Path) -> list[RuleFile]:
    return [RuleFile(name, rules, folder) for name in NAMES if (rules := _rules(folder / name))]


def _rules(file: Path) -> list[Rule]:
    rules = []
    for line in _lines(file):
        for text in _lines(file.parent / line.removeprefix(INCLUDE).strip()) if line.startswith(INCLUDE) else [line]:
            with suppress(ValueError, re.error):  # Git, too, passes over a line that is no pattern.
                rules.append(Rule.of(text))
    return [rule for rule in rules if rule.whole.include is not None]


def _lines(file: Path) -> list[str]:
    text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
    if "\0" in text:
        raise BadInput(f"{file} looks like UTF-16, so its rules would ignore nothing. Save it as UTF-8.")
    return text.splitlines()
