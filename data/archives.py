"""Unpacks zip and tar archives, whose files are then read as a folder's would be."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import IO

from tpuline.data.sources import LITTER, BadSource, SourceFile, checksummed, refuse_table_logs

MAX_FILES = 2_000_000
MAX_BYTES = 2**40
MAX_GROWTH, ALWAYS_UNPACKED = 200, 2**28
"""Past so many bytes, no real data is so many times the size of its archive."""
ARCHIVE = re.compile(r"(?i)\.(zip|tgz|tar(\.(gz|bz2|xz))?)$")
DOCUMENT = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|notes?|info|about|citation|description|changelog)(\.txt)?$"
    r"|\.(md|rst|cff|pdf|html?|docx?|md5|sha\d*)$"
)
DAMAGE = zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, NotImplementedError


def holds_archives(names: list[str]) -> bool:
    """An archive that lies beside other data is mostly that data's own download, and is left shut."""
    data = [name for name in names if not DOCUMENT.search(name)]
    return bool(data) and all(map(ARCHIVE.search, data))


def unpacked(files: list[SourceFile], scratch: Path) -> list[SourceFile]:
    """The same files, or those of their archives. Where there are several, each is a folder of its name."""
    if not holds_archives([file.name for file in files]):
        return files
    archives, found = [file for file in files if ARCHIVE.search(file.name)], []
    for archive in archives:
        folder, prefix = Path(mkdtemp(dir=scratch)), f"{ARCHIVE.sub('', archive.name)}/" * (len(archives) > 1)
        with archive.on_disk() as path:
            try:
                members = sorted(_unpack(path, archive.name, folder), key=lambda member: member.name)
            except (*DAMAGE, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                cause = str(error).partition(":")[0]
                raise BadSource(f"{archive.name} cannot be unpacked ({cause}). Is it whole? Copy it again.") from None
        if not members:
            raise BadSource(f"{archive.name} holds no files. Pack the data again.")
        address = archive.origin or archive.address
        found += [replace(each, name=prefix + each.name, origin=f"{address}/{each.name}") for each in members]
    return found


def check_size(name: str, packed: int, size: int, most: int = MAX_BYTES) -> None:
    if size > (limit := min(most, max(ALWAYS_UNPACKED, MAX_GROWTH * packed))):
        raise BadSource(
            f"{name} unpacks to {size >> 20:,} MB or more, and the limit for a file of its size is {limit >> 20:,} MB. "
            "If the file is not damaged, give its data as plain files."
        )


def _unpack(path: Path, name: str, folder: Path) -> Iterator[SourceFile]:
    """Files are stored under their numbers, so no name in the archive can lead out of the folder."""
    members = _zipped if name.lower().endswith(".zip") else _tarred
    for number, (member, stream) in enumerate(members(path, name)):
        if number == MAX_FILES:
            raise BadSource(f"{name} holds over {MAX_FILES:,} files, which is the limit. Unpack it yourself.")
        parts = [part for part in PurePosixPath(member.replace("\\", "/")).parts if part not in ("/", "..")]
        refuse_table_logs(name, [member := "/".join(parts)])
        if parts and not LITTER.search(member):
            with (folder / str(number)).open("wb") as file:
                shutil.copyfileobj(stream, file)
            yield checksummed(member, folder / str(number))


def _zipped(path: Path, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    """A file is read no further than the size that the archive gives for it."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        check_size(name, path.stat().st_size, sum(member.file_size for member in members))
        for member in members:
            if member.flag_bits & 1:
                raise BadSource(f"{name} has a password. Unpack it yourself.")
            with archive.open(member) as stream:
                yield _name_of(member), stream


def _name_of(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 and does not say so."""
    try:
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _tarred(path: Path, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    size = 0
    with tarfile.open(path) as archive:
        for member in archive:
            check_size(name, path.stat().st_size, size := size + tarfile.BLOCKSIZE + member.size)
            if member.isfile() and (stream := archive.extractfile(member)):
                yield member.name, stream
