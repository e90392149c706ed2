"""Finds the files of a source on disk, in gs:// or at https://, with the checksums that name their content."""

import glob
import gzip
import io
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO
from urllib.parse import unquote, urlsplit

import google_crc32c

from tpuline.cloud.storage.bucket import Bucket, Entry
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job.addresses import with_secrets, without_secrets
from tpuline.job.data import Split
from tpuline.job.errors import BadInput, suggest

BLOCK = 2**20
WILDCARD = re.compile(r"[*?[]")
# What operating systems, office programs and Spark leave beside people's files.
LITTER = re.compile(
    r"(?i)(^|/)(\.|~\$|__MACOSX/|thumbs\.db$|desktop\.ini$|_SUCCESS$|_temporary/|_(started|committed)_\w+$)|/$"
)
TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
PARTITIONS = re.compile(r"((^|/)[^/=]+=[^/]*)+$")
"""The end of a folder's path that names a part of a table, as in /year=2024."""


class BadSource(BadInput):
    """The cause, and then the fix for a job's `data.source`. `predict` has no such key, and shows only the cause."""

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclass(frozen=True, slots=True)
class SourceFile:
    name: str
    """Relative to the source's folder."""
    address: str
    """An absolute path, or a gs:// address."""
    size: int
    crc32c: int
    stamp: tuple[int, ...] = ()
    """A local file's inode and time of change. They betray a file that was changed, and then changed back."""
    split: Split = "train"
    """Whose source it is. Splits with none are cut from the training files."""
    origin: str = ""
    """For a download, or a file from an archive, where it came from."""
    gzipped: bool = False
    """Cloud Storage keeps it packed. The size and the checksum are of those bytes, and reading unpacks them."""

    def read(self) -> bytes:
        if self.address.startswith("gs://"):
            bucket, key = _object(self.address)
            content = bucket.read(key)
        else:
            content = Path(self.address).read_bytes()
        self._confirm(replace(self, size=len(content), crc32c=google_crc32c.value(content)))
        if self.gzipped:
            self._unpack(io.BytesIO(content), unpacked := io.BytesIO())
            return unpacked.getvalue()
        return content

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Fails if what was read there may not be the content that was listed."""
        if not self.address.startswith("gs://"):
            yield Path(self.address)
            self._confirm(checksummed(self.name, Path(self.address)))
            return
        bucket, key = _object(self.address)
        with TemporaryDirectory(prefix="tpuline-") as folder:
            bucket.download(key, copy := Path(folder, "source"))
            self._confirm(replace(checksummed(self.name, copy), stamp=()))
            if self.gzipped:
                with copy.open("rb") as packed:
                    copy.unlink()
                    with copy.open("wb") as unpacked:
                        self._unpack(packed, unpacked)
            yield copy

    def _unpack(self, packed: IO[bytes], unpacked: IO[bytes]) -> None:
        try:
            shutil.copyfileobj(gzip.GzipFile(fileobj=packed), unpacked)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise BadSource(f"{self.address} is marked as gzip, and cannot be unpacked. Upload it again.") from None

    def _confirm(self, now: "SourceFile") -> None:
        if (now.size, now.crc32c, now.stamp) != (self.size, self.crc32c, self.stamp):
            raise BadSource(
                f"{self.address} changed while it was read.",
                "No dataset was stored. Try again once it is written, or point data.source at a copy.",
            )


def list_files(source: str, scratch: Path, secrets: Mapping[str, str] | None = None) -> list[SourceFile]:
    """In order of name. Only an https:// source is downloaded, into `scratch`."""
    if source.startswith("gs://"):
        return _bucket_files(source)
    shown = without_secrets(source)
    if source.startswith("https://"):
        from tpuline.data.download import download

        download(with_secrets(source, secrets or {}), shown, file := scratch / uuid.uuid4().hex)
        found = checksummed(PurePosixPath(unquote(urlsplit(shown).path)).name or "download", file)
        return [replace(found, origin=shown)]
    if "://" in source:
        raise BadSource(f"{shown}: a source is a path, or starts with gs:// or https://.", "Change data.source.")
    root, files = local_files(source)
    start = len(str(root).rstrip("/")) + 1  # Path.relative_to would take as long as a photo's checksum.
    return [checksummed(str(file)[start:], file) for file in files]


def local_files(source: str) -> tuple[Path, list[Path]]:
    """The files that a file, folder or glob names, and the folder to which their names are relative."""
    root = path = Path(source).absolute()
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return path.parent, [path]
    while not os.path.isdir(root):  # noqa: PTH112
        root = root.parent
    pattern = path.relative_to(root).as_posix()
    if root != path and not WILDCARD.search(pattern):
        beside = [entry.name for entry in root.glob("[!.]*")]
        hint = suggest(pattern.partition("/")[0], sorted(beside)) if beside else f"{root} is empty."
        raise BadSource(f"{source} does not exist. {hint}", "data.source is relative to the job file.")
    # Unlike Path.glob, this follows linked folders.
    found = glob.glob("**" if root == path else pattern, root_dir=root, recursive=True)  # noqa: PTH207
    parents = {name.rpartition("/")[0] for name in found if not LITTER.search(name)}
    folders = {root / above for parent in parents for above in (Path(parent), *Path(parent).parents)}
    folders.add(Path(PARTITIONS.sub("", str(root))))
    refuse_table_logs(source, (f"{log}/" for folder in folders for log in TABLE_LOGS if (folder / log).is_dir()))
    if files := [*filter(Path.is_file, (root / name for name in sorted(found) if not LITTER.search(name)))]:
        return root, files
    raise BadSource(f"{source} holds no files.", "Point data.source, which is relative to the job file, at the data.")


def refuse_table_logs(source: str, names: Iterable[str]) -> None:
    if log := next((folder for name in names for folder in name.split("/")[:-1] if folder in TABLE_LOGS), None):
        raise BadSource(
            f"{source} is a {TABLE_LOGS[log]} table, whose files also hold deleted and replaced rows. "
            "Export it as plain Parquet."
        )


def checksummed(name: str, file: Path) -> SourceFile:
    size = crc32c = 0
    try:
        with file.open("rb", buffering=0) as stream:
            status = os.fstat(stream.fileno())
            while block := stream.read(BLOCK):
                size, crc32c = size + len(block), google_crc32c.extend(crc32c, block)
    except OSError as error:
        raise BadSource(f"{file}: {error.strerror}.", "Make it readable, or move it out of data.source.") from None
    stamp = status.st_ino, status.st_mtime_ns
    return SourceFile(os.fsencode(name).decode(errors="replace"), str(file), size, crc32c, stamp)


_bucket = cache(open_bucket)


def _object(address: str) -> tuple[Bucket, str]:
    name, _, key = address.removeprefix("gs://").partition("/")
    return _bucket(f"gs://{name}"), key


def _bucket_files(source: str) -> list[SourceFile]:
    bucket, key = _object(source.rstrip("/"))

    def source_file(name: str, entry: Entry) -> SourceFile:
        return SourceFile(name, bucket.locate(entry.key), entry.size, entry.crc32c or 0, gzipped=entry.gzipped)

    if named := bucket.entry(key):
        return [source_file(key.rpartition("/")[2], named)]
    folder, _, begins = WILDCARD.split(key)[0].rpartition("/") if WILDCARD.search(key) else (key, "", "")
    start = len(folder) + bool(folder)
    pattern = (key[start:] or "**").split("/")
    entries, table = list(bucket.entries(folder, begins)), PARTITIONS.sub("", folder)
    refuse_table_logs(source, (entry.key[start:] for entry in entries))
    if begins or table != folder:  # The listing did not reach where a log would lie.
        refuse_table_logs(source, (f"{log}/" for log in TABLE_LOGS if any(bucket.entries(table, f"{log}/"))))
    files = [
        source_file(name, entry)
        for entry in entries
        if (name := entry.key[start:]) and not LITTER.search(name) and _matches(name.split("/"), pattern)
    ]
    if not files:
        raise BadSource(f"{source} holds no objects.", "Check data.source with `gcloud storage ls`.")
    return files


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """As on disk: `*` stays within a folder, and `**` crosses any number."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
