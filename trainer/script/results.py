"""What a script has written: in its output folder, and beside its code."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.leaks import credentials_in
from tpuline.cloud.storage.bundle import MAX_BYTES, MAX_FILES
from tpuline.job.errors import listed
from tpuline.job.script import BESIDE_CODE
from tpuline.trainer.script.leaks import Leaks

NOT_RESULTS = ("__pycache__", ".egg-info", "node_modules")
REMEMBERED = 1000

Listing = dict[str, tuple[int, int]]
"""Each file's size and time, by its path in a folder."""


class Results:
    """Names start at the work folder, as in output/model.pt and code/plot.png. Make it before the script starts."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.given = self._code()
        self.too_large: list[str] = []
        self.secret: set[str] = set()
        self.deleted: deque[str] = deque(maxlen=REMEMBERED)
        """The last that the script was seen to delete."""
        self._last: Listing = {}

    def listing(self) -> Listing:
        """Of what lies beside the code, the smallest files, up to the limit."""
        output = {f"output/{name}": stamp for name, stamp in list_files(self.work / "output").items()}
        written = sorted((stamp, name) for name, stamp in self._code().items() if stamp != self.given.get(name))
        kept, room = {}, MAX_BYTES
        for stamp, name in written[:MAX_FILES]:
            if (room := room - stamp[0]) >= 0:
                kept[name] = stamp
        self.too_large = [name for _, name in reversed(written) if name not in kept]
        before, self._last = self._last, (listing := kept | output)
        self.deleted.extend(before.keys() - listing.keys())
        return listing

    def admit(self, copy: Path, name: str, leaks: Leaks | None = None) -> bool:
        """Whether a copy of a result, which this may mask, can be stored. `leaks` hears of the output's."""
        if name.startswith("output/"):
            return (leaks or Leaks()).admit(copy, name)
        if credentials_in(copy) or not Leaks().admit(copy, name):
            self.secret.add(name)
            return False
        return True

    @property
    def warnings(self) -> list[str]:
        limit = f"{MAX_BYTES // 2**20} MB and {MAX_FILES:,} files are kept from there. Write it into $TPULINE_OUTPUT"
        return [
            f"The script wrote {listed([name.partition('/')[2] for name in names])} beside its code, and that was "
            f"not saved to the bucket: {why}."
            for names, why in ((self.too_large, f"only {limit}"), (sorted(self.secret), "it holds a key or a secret"))
            if names
        ]

    def _code(self) -> Listing:
        listing: Listing = {}
        for parent, folders, names in os.walk(self.work / BESIDE_CODE):
            folders[:] = [name for name in folders if not name.startswith(".") and not name.endswith(NOT_RESULTS)]
            if "pyvenv.cfg" in names:
                folders.clear()
                continue
            files = (Path(parent, name) for name in names if not name.startswith("."))
            listing |= _stamped([file for file in files if not file.is_symlink()], self.work)
        return listing


def list_files(folder: Path) -> Listing:
    return _stamped([Path(parent, name) for parent, _, names in os.walk(folder) for name in names], folder)


def _stamped(files: list[Path], root: Path) -> Listing:
    listing = {}
    for file in files:
        with suppress(FileNotFoundError):
            if file.is_file():
                status = file.stat()
                listing[file.relative_to(root).as_posix()] = (status.st_size, status.st_mtime_ns)
    return listing
