"""Walks a job's folder, and keeps the reason for all that it leaves out."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from tpuline.cloud.storage.bundle import MAX_BYTES, MAX_FILES
from tpuline.job.errors import BadInput
from tpuline.pipelines.code import ignores
from tpuline.pipelines.code.ignores import Ignores
from tpuline.pipelines.code.outputs import shows_it_is_output, written_in

PLACEHOLDERS = (".gitkeep", ".keep")
"""They say that an empty folder is needed."""
NEVER_MISSED = {"__pycache__", ".git", ".tpuline", ".DS_Store", *ignores.NAMES, *PLACEHOLDERS}


class Selection:
    def __init__(self, job_file: Path, data: Iterable[Path] = (), include: Sequence[str] = ()) -> None:
        self.folder = job_file.parent.resolve()
        self.job_file = self.folder / job_file.name
        if Path.home().resolve().is_relative_to(self.folder):
            raise BadInput(
                f"{self.folder} holds your home folder, and would be uploaded. Give the job a folder of its own."
            )
        self.sent: dict[str, Path] = {}
        """Files, and empty folders, by their names on the node."""
        self.bytes = 0
        self.left_out: dict[str, str] = {}
        """The reasons, by name. A folder's name ends in a slash."""
        real = cache(Path.resolve)
        self._data: dict[Path, set[str]] = defaultdict(set)
        for file in data:
            self._data[real(file.parent)].add(file.name)
        self._walk(self.folder, Ignores().arriving_at(self.folder), [])
        for pattern in include:
            self._include(pattern)

    @cached_property
    def files(self) -> dict[str, Path]:
        """What is sent, less the empty folders."""
        return {name: path for name, path in self.sent.items() if path.is_file()}

    def why_left_out(self, name: str) -> str | None:
        """Of a file, by itself or with its folder."""
        names = [name, *(f"{parent.as_posix()}/" for parent in Path(name).parents)]
        return None if name in self.sent else next(filter(None, map(self.left_out.get, names)), None)

    def _walk(self, folder: Path, rules: Ignores | None, trail: list[Path]) -> None:
        """`trail` holds the real places of the folders that led here."""
        trail, rules = [*trail, folder.resolve()], rules and rules.inside(folder)
        data, written = self._data.get(trail[-1], ()), written_in(folder) if rules else ()
        paths = sorted(folder.iterdir())
        if folder != self.folder and (not paths or any(path.name in PLACEHOLDERS for path in paths)):
            self.sent[self._name(folder)] = folder
        for path in paths:
            if path.name in NEVER_MISSED or path == self.job_file:
                continue
            known = "data.source" if path.name in data else "tpuline's output" if path in written else None
            if why := known or _unwanted(path, rules, trail):
                self.left_out[self._name(path) + "/" * path.is_dir()] = why
            elif path.is_dir():
                self._walk(path, rules.arriving_at(path) if rules and path.is_symlink() else rules, trail)
            else:
                self._send(path)

    def _include(self, pattern: str) -> None:
        # Unlike Path.glob, this follows linked folders, and `*` matches no hidden file.
        names = glob.glob(pattern, root_dir=self.folder, recursive=True)  # noqa: PTH207
        paths = [path for name in names if (path := self.folder / name).exists() and "__pycache__" not in name]
        if not paths:
            raise BadInput(f"include: nothing in {self.folder} matches '{pattern}'. Correct it, or remove it.")
        for path in paths:
            self.left_out.pop(self._name(path) + "/" * path.is_dir(), None)
            if path.is_dir():
                self._walk(path, None, [self.folder])
            elif path.is_file():
                self._send(path)

    def _send(self, file: Path) -> None:
        if (name := self._name(file)) in self.sent:
            return
        if name.encode(errors="replace").decode() != name:
            raise BadInput(f"The name {name!a} in {self.folder} is not valid UTF-8. Rename the file, or ignore it.")
        self.sent[name] = file
        self.left_out.pop(name, None)
        self.bytes += file.stat().st_size
        if self.bytes > MAX_BYTES or len(self.sent) > MAX_FILES:
            largest = max(self.sent.values(), key=lambda file: file.stat().st_size)
            raise BadInput(
                f"{self.folder} holds more than {MAX_BYTES // 2**20} MB or {MAX_FILES:,} files of code; the largest "
                f"so far is {largest}. List data in .gitignore or .gcloudignore, or name it in data.source."
            )

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def _unwanted(path: Path, rules: Ignores | None, trail: list[Path]) -> str | None:
    is_folder = path.is_dir()
    if rules and (source := rules.source(path, is_folder)):
        return source
    if path.name.startswith("."):
        return "hidden"
    if not is_folder and not path.is_file():
        return "a broken link, or no file"
    if is_folder and path.is_symlink() and any(each.is_relative_to(path.resolve()) for each in (*trail, Path.home())):
        return "a link to a folder above"
    if path.name == "node_modules" or any((path / mark).exists() for mark in ("pyvenv.cfg", "conda-meta") if is_folder):
        return "installed packages"
    return "tpuline's output" if rules and shows_it_is_output(path) else None
