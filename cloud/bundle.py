"""Code as zip files in the bucket: the same bytes for the same content, and named by it."""

import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.errors import BadInput

MAX_BYTES = 500 * 2**20
MAX_FILES = 20_000

PACKAGE = Path(__file__).parents[1]
OWN_FOLDERS = sorted(file.parent for file in PACKAGE.glob("*/__init__.py"))
# The last two are tpuline's own output, which would make every run look new.
NOT_CODE = (".*", "__pycache__", "node_modules", "report-*.html", "pipeline.yaml")


def pack_tpuline() -> bytes:
    """What steps and nodes need of tpuline. Unpacked, its folder goes on PYTHONPATH."""
    folders = [*OWN_FOLDERS, PACKAGE / "requirements"]
    files = [*PACKAGE.glob("__*__.py"), *(file for folder in folders for file in _walk(folder, set()))]
    return _pack({f"tpuline/{file.relative_to(PACKAGE).as_posix()}": file for file in files})


def pack_code(folder: Path, leave_out: Iterable[Path]) -> bytes:
    """A user's folder, less hidden files, virtual environments, local buckets and the given paths."""
    if Path.home().resolve().is_relative_to(folder.resolve()):
        raise BadInput(f"{folder} holds your home folder, and would be uploaded. Give the job a folder of its own.")
    files: dict[str, Path] = {}
    size = 0
    for file in _walk(folder, set(leave_out)):
        files[file.relative_to(folder).as_posix()] = file
        size += file.stat().st_size
        if size > MAX_BYTES or len(files) > MAX_FILES:
            largest = max(files.values(), key=lambda file: file.stat().st_size)
            raise BadInput(
                f"{folder} holds more than {MAX_BYTES // 2**20} MB or {MAX_FILES:,} files of code; the largest so far "
                f"is {largest}. Move data out of the folder, or name it in data.source."
            )
    return _pack(files)


def unpack(bucket: Bucket, name: str, target: Path) -> Path:
    """Fill `target` with a bundle, unless it is already there."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=target.parent))
        with zipfile.ZipFile(io.BytesIO(bucket.read(layout.bundle(name)))) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, partial)).chmod(member.external_attr >> 16)
        try:
            partial.rename(target)
        except OSError:  # Another process was quicker.
            shutil.rmtree(partial)
    return target


def checksums(bucket: Bucket, name: str) -> dict[str, str]:
    """Of a bundle's files."""
    with zipfile.ZipFile(io.BytesIO(bucket.read(layout.bundle(name)))) as archive:
        return {member.filename: f"{member.CRC:08x}" for member in archive.infolist()}


def _walk(folder: Path, leave_out: set[Path]) -> Iterator[Path]:
    def wanted(path: Path) -> bool:
        return path not in leave_out and not any(fnmatchcase(path.name, pattern) for pattern in NOT_CODE)

    def foreign(path: Path) -> bool:
        return any((path / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", layout.DEPLOYMENT))

    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if wanted(Path(parent, name)) and not foreign(Path(parent, name))]
        yield from (path for name in names if wanted(path := Path(parent, name)) and path.is_file())


def _pack(files: dict[str, Path]) -> bytes:
    buffer = io.BytesIO()
    # Stored, not deflated: the bytes then depend on no version of zlib.
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, file in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o755 if file.stat().st_mode & 0o100 else 0o644) << 16
            archive.writestr(member, file.read_bytes())
    return buffer.getvalue()
