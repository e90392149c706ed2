"""A local folder as a bucket."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tpuline.cloud.storage.bucket import Bucket, Conflict, Entry
from tpuline.cloud.storage.disk import with_reserve
from tpuline.job.base import digest

PARTIAL = ".tpuline-partial-"


class FolderBucket(Bucket):
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.url = str(self.root)

    def read_with_generation(self, key: str) -> tuple[bytes, int]:
        data = (self.root / key).read_bytes()
        # File times are too coarse to tell two writes apart; content is not.
        return data, int(digest(data), 16) + 1

    def read(self, key: str) -> bytes:
        return (self.root / key).read_bytes()

    def write(self, key: str, data: bytes, if_generation: int | None = None) -> None:
        with_reserve(self.root, lambda: self._write(key, data, if_generation))

    def _write(self, key: str, data: bytes, if_generation: int | None = None) -> None:
        if if_generation is not None:
            with FileLock(self.root / ".lock"):
                if if_generation != (self.read_with_generation(key)[1] if self.exists(key) else 0):
                    raise Conflict(key)
                return self._write(key, data)
        with replacing(self.root / key) as partial:
            partial.write_bytes(data)
        return None

    def upload(self, file: Path, key: str) -> None:
        with replacing(self.root / key) as partial:
            shutil.copyfile(file, partial)

    @contextmanager
    def filling(self, key: str) -> Iterator[Path]:
        with replacing(self.root / key) as partial:
            yield partial

    def download(self, key: str, file: Path) -> None:
        with replacing(file) as partial:
            shutil.copyfile(self.root / key, partial)

    def entry(self, key: str) -> Entry | None:
        with suppress(FileNotFoundError):
            if (file := self.root / key).is_file():
                return Entry(key, file.stat().st_size)
        return None

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def entries(self, folder: str, begins: str = "", since: str = "") -> Iterator[Entry]:
        start = len(str(self.root / folder)) + 1
        for file in sorted((self.root / folder).rglob("*"), key=str):
            wanted = (name := str(file)[start:]).startswith(begins) and name >= since
            with suppress(FileNotFoundError):
                if wanted and file.is_file() and not file.name.startswith(PARTIAL):
                    yield Entry(file.relative_to(self.root).as_posix(), file.stat().st_size)

    def folders(self, folder: str) -> list[str]:
        return sorted(path.name for path in (self.root / folder).glob("*/"))

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.root / folder)


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to fill, which then takes the file's place in one move."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(PARTIAL + uuid.uuid4().hex)
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
