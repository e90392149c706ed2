"""Code in the bucket, named by its content.

tpuline's own is one zip, which a bare machine can open. A job's is a list of files, each of which is stored once.
The first release stored that as a zip too.
"""

import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket, in_parallel
from tpuline.job import layout
from tpuline.job.base import Part, Stored, digest
from tpuline.job.documents.damage import damaged

MAX_BYTES = 500 * 2**20
MAX_FILES = 20_000

PACKAGE = Path(__file__).parents[2]
OWN_FOLDERS = sorted(file.parent for file in PACKAGE.glob("*/__init__.py"))
FOR_DEVELOPMENT = ("requirements/dev.txt", "requirements/*.in")
"""No step or node reads these, and a change to one would make every job look new."""


class File(Part):
    content: str | None
    """The digest under which it is stored. An empty file has none."""
    crc32: int
    executable: bool


class Listing(Stored):
    files: dict[str, File]
    folders: list[str] = []
    """Those that must exist with no file in them."""

    @property
    def keys(self) -> set[str]:
        return {layout.file(file.content) for file in self.files.values() if file.content}


@dataclass(frozen=True)
class Code:
    """A job's code, ready to be stored."""

    listing: bytes
    files: dict[str, bytes]
    """By key."""

    @property
    def name(self) -> str:
        return digest(self.listing)

    def store(self, bucket: Bucket) -> None:
        """The listing comes last, so that it vouches for the files."""
        absent = self.files.keys() - {entry.key for entry in bucket.entries(layout.FILES)}
        in_parallel(lambda key: bucket.write(key, self.files[key]), absent)
        if not bucket.exists(key := layout.code(self.name)):
            bucket.write(key, self.listing)


def pack_code(paths: Mapping[str, Path]) -> Code:
    """Files, and folders to be made empty, by their names on the node."""
    listing, contents = Listing(files={}), {}
    for name, path in sorted(paths.items()):
        if path.is_dir():
            listing.folders.append(name)
            continue
        content = digest(data) if (data := path.read_bytes()) else None
        listing.files[name] = File(content=content, crc32=zlib.crc32(data), executable=_is_executable(path))
        if content:
            contents[layout.file(content)] = data
    return Code(listing.model_dump_json().encode(), contents)


def pack_tpuline(*further: str) -> bytes:
    """What steps and nodes need of tpuline, and any further folders of it. Unpacked, it goes on PYTHONPATH."""
    folders = [*OWN_FOLDERS, *(PACKAGE / name for name in ("requirements", *further))]
    found = [*PACKAGE.glob("__*__.py"), *(file for folder in folders for file in folder.rglob("*") if file.is_file())]
    buffer = io.BytesIO()
    # Stored, not deflated: the bytes then depend on no version of zlib.
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in sorted(found, key=str):
            name = file.relative_to(PACKAGE)
            if not any(part.startswith((".", "__pycache__")) for part in name.parts) and not any(
                map(name.match, FOR_DEVELOPMENT)
            ):
                member = zipfile.ZipInfo(f"tpuline/{name.as_posix()}")
                member.external_attr = _mode(_is_executable(file)) << 16
                archive.writestr(member, file.read_bytes())
    return buffer.getvalue()


def unpack(bucket: Bucket, name: str, target: Path, cache: Path | None = None) -> Path:
    """Fill `target` with the code, unless it is already there. A file that `cache` holds is not fetched again."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=target.parent))
        if listing := bucket.find(layout.code(name), Listing):
            _fetch(bucket, listing, partial, cache)
        else:
            with zipfile.ZipFile(io.BytesIO(bucket.read(layout.bundle(name)))) as archive:
                for member in archive.infolist():
                    Path(archive.extract(member, partial)).chmod(member.external_attr >> 16)
        try:
            partial.rename(target)
        except OSError:  # Another process was quicker.
            shutil.rmtree(partial)
    return target


def keys_of(bucket: Bucket, name: str) -> list[str]:
    """The objects that make up some code, in the order in which to store them. Each is named by its digest."""
    listing = bucket.find(layout.code(name), Listing)
    return [*sorted(listing.keys), layout.code(name)] if listing else [layout.bundle(name)]


def checksums(bucket: Bucket, name: str) -> dict[str, str]:
    """Of the code's files."""
    if listing := bucket.find(layout.code(name), Listing):
        return {path: f"{file.crc32:08x}" for path, file in listing.files.items()}
    with zipfile.ZipFile(io.BytesIO(bucket.read(layout.bundle(name)))) as archive:
        return {member.filename: f"{member.CRC:08x}" for member in archive.infolist()}


def _fetch(bucket: Bucket, listing: Listing, folder: Path, cache: Path | None) -> None:
    def fetch(name: str) -> None:
        file, path, data = listing.files[name], folder / name, b""
        if file.content:
            key = layout.file(file.content)
            if cache and not (cache / file.content).exists():
                bucket.download(key, cache / file.content)
            data = (cache / file.content).read_bytes() if cache else bucket.read(key)
            if digest(data) != file.content:
                if cache:
                    (cache / file.content).unlink(missing_ok=True)
                raise damaged(bucket.locate(key), f"it is not the {name} that was sent")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(_mode(file.executable))

    in_parallel(fetch, listing.files)
    for name in listing.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)


def _is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & 0o100)


def _mode(executable: bool) -> int:
    return 0o755 if executable else 0o644
