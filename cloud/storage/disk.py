"""A disk that runs full: how to tell, what to say, and the room that is kept for ending a local run all the same."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tpuline.cloud.storage.home import home
from tpuline.job.errors import BadInput, TpulineError

NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|\d+ requested and \d+ written")
"""By its words, since TensorFlow, uv and a script give no error number. The last are NumPy's."""
FULL_BYTES = 2**20
RESERVE = ".reserve"
PIECES, PIECE_BYTES = 32, 2**18


class DiskFull(TpulineError):
    """Of this machine. The message gives the room at each place that tpuline writes to."""


class Usage(NamedTuple):
    free: int
    total: int
    """0 on a file system that does not count."""


def usage(folder: Path) -> Usage:
    """Unlike shutil's, it counts the blocks that only root may take, and needs no folder to exist yet."""
    disk = os.statvfs(next(each for each in (folder, *folder.parents) if each.exists()))
    return Usage((disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize, disk.f_blocks * disk.f_frsize)


def is_full(*folders: Path) -> bool:
    return any(disk.total and disk.free < FULL_BYTES for disk in map(usage, folders))


def lacked_room(error: BaseException | None) -> bool:
    """Also where that lies behind another error. A BadInput's own words do not count: they may quote the data."""
    if error is None:
        return False
    said = not isinstance(error, BadInput) and NO_ROOM.search(str(error))
    return bool(said) or lacked_room(error.__cause__ or error.__context__)


def places() -> dict[str, Path]:
    """The folders that tpuline writes to on this machine, by the variable that moves each."""
    bucket = os.environ.get("TPULINE_BUCKET", "")
    named = {
        "TPULINE_HOME": home(),
        "TPULINE_BUCKET": Path(bucket) if bucket else None,
        "TMPDIR": Path(os.environ.get("TMPDIR") or "/tmp"),
        "XDG_CACHE_HOME": cache_home(),
    }
    return {variable: folder for variable, folder in named.items() if folder and os.access(folder, os.W_OK)}


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def disk_full(advice: str = "") -> DiskFull:
    """What failed has often removed its files by now, so every place is listed, the fullest first."""
    rooms = sorted((usage(folder).free, name, folder) for name, folder in places().items())
    lines = [f"  {free >> 20:,} MB for {name} ({folder})" for free, name, folder in rooms]
    fix = f"Free some room, as `tpuline prune` does, or point that variable at a larger disk. {advice}"
    return DiskFull("\n".join(["A disk ran full. Free now:", *lines, fix.rstrip()]))


@contextmanager
def explaining_full_disk(advice: str = "") -> Iterator[None]:
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:
        if lacked_room(error) or (not isinstance(error, TpulineError) and is_full(*places().values())):
            raise disk_full(advice) from None
        raise


def keep_reserve(root: Path) -> None:
    """Set room aside for what must be written while a run ends: its record, its log and the emulator's state."""
    with explaining_full_disk():
        (root / RESERVE).mkdir(parents=True, exist_ok=True)
        for piece in (root / RESERVE / str(number) for number in range(PIECES)):
            if not piece.exists() or piece.stat().st_size < PIECE_BYTES:
                piece.write_bytes(os.urandom(PIECE_BYTES))  # Zeros take no room on a disk that compresses.


def with_reserve(root: Path, write: Callable[[], object]) -> None:
    """Give the reserve up a piece at a time, since whatever filled the disk may take each one first."""
    while True:
        try:
            write()
            return
        except OSError as error:
            if not lacked_room(error) or not (piece := next((root / RESERVE).glob("*"), None)):
                raise
            piece.unlink(missing_ok=True)
