"""The small interface that a local folder and a gs:// bucket share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tpuline.cloud.clock import Clock
from tpuline.job.base import Stored
from tpuline.job.documents.damage import Document, Unreadable, parse
from tpuline.job.errors import TpulineError

TRANSFERS = 8
CONTENTION_SECONDS = 600
DIGEST = "[0-9a-f]{24}"
"""In a key, the name of something that is stored by its content."""


class Conflict(TpulineError):
    """The object's generation was not the expected one."""

    def __str__(self) -> str:
        return f"Others keep changing {self.args[0]}. Try again."


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    crc32c: int | None = None
    """Where the listing gives it at no cost."""
    gzipped: bool = False
    """Stored with Content-Encoding: gzip. Its size, its checksum and a download are then of the packed bytes."""


class Bucket(ABC):
    """Objects by key. Each write is atomic; reading an absent object raises FileNotFoundError."""

    url: str

    @abstractmethod
    def read_with_generation(self, key: str) -> tuple[bytes, int]: ...

    @abstractmethod
    def write(self, key: str, data: bytes, if_generation: int | None = None) -> None:
        """Raises Conflict unless the object has that generation; 0 stands for no object."""

    @abstractmethod
    def upload(self, file: Path, key: str) -> None: ...

    @abstractmethod
    def download(self, key: str, file: Path) -> None: ...

    @abstractmethod
    def entry(self, key: str) -> Entry | None:
        """One object, as a listing would show it."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """An absent object is no error."""

    @abstractmethod
    def entries(self, folder: str, begins: str = "", since: str = "") -> Iterator[Entry]:
        """Every object below a folder ("" for the whole bucket), lazily, in order of key.

        `begins` and `since` narrow it to the names in that folder that begin so, and that sort no earlier.
        """

    @abstractmethod
    def folders(self, folder: str) -> list[str]:
        """The names of the folders directly inside one, in order."""

    def locate(self, key: str) -> str:
        """The path or gs:// address by which other programs find an object."""
        return f"{self.url}/{key}"

    def exists(self, key: str) -> bool:
        return self.entry(key) is not None

    def read(self, key: str) -> bytes:
        return self.read_with_generation(key)[0]

    @contextmanager
    def filling(self, key: str) -> Iterator[Path]:
        """A file to write, which then becomes the object."""
        with TemporaryDirectory(prefix="tpuline-") as scratch:
            yield (file := Path(scratch, "object"))
            self.upload(file, key)

    def upload_folder(self, source: Path, folder: str) -> None:
        files = (file for file in source.rglob("*") if file.is_file())
        in_parallel(lambda file: self.upload(file, f"{folder}/{file.relative_to(source).as_posix()}"), files)

    def download_folder(self, folder: str, target: Path) -> None:
        in_parallel(lambda entry: self.download(entry.key, target / entry.key[len(folder) + 1 :]), self.entries(folder))

    def delete_folder(self, folder: str) -> None:
        in_parallel(lambda entry: self.delete(entry.key), self.entries(folder))

    def find(self, key: str, kind: type[Document]) -> Document | None:
        try:
            return parse(self.read(key), kind, self.locate(key))
        except FileNotFoundError:
            return None

    def find_all(self, keys: Iterable[str], kind: type[Document]) -> tuple[dict[str, Document], list[Unreadable]]:
        """The documents that can be read, by key, and an error for each of the others that exists."""
        found: dict[str, Document] = {}
        errors: list[Unreadable] = []

        def find(key: str) -> None:
            try:
                if document := self.find(key, kind):
                    found[key] = document
            except Unreadable as error:
                errors.append(error)

        in_parallel(find, keys)
        return found, sorted(errors, key=str)

    def load(self, key: str, kind: type[Document]) -> Document:
        if (document := self.find(key, kind)) is None:
            raise TpulineError(f"{self.locate(key)} does not exist.")
        return document

    def save(self, key: str, document: Stored, if_generation: int | None = None) -> None:
        self.write(key, document.model_dump_json(indent=1).encode(), if_generation)

    def update(
        self, key: str, kind: type[Document], change: Callable[[Document], object], create: bool = False
    ) -> Document:
        """Compare and swap. `change` edits the document in place, and may be called more than once."""

        def swap() -> Document:
            try:
                data, generation = self.read_with_generation(key)
                document = parse(data, kind, self.locate(key))
            except FileNotFoundError:
                if not create:
                    raise
                document, generation = kind(), 0
            before = generation and document.model_dump_json()
            change(document)
            if document.model_dump_json() != before:  # Cloud Storage takes one write a second to an object.
                self.save(key, document, generation)
            return document

        return Clock().retry(swap, lambda error: isinstance(error, Conflict), CONTENTION_SECONDS)


Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(transfer: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        return list(pool.map(transfer, items))


def file_crc32c(file: Path) -> int:
    """The checksum that Cloud Storage keeps."""
    import google_crc32c

    crc32c = 0
    with file.open("rb", buffering=0) as stream:
        while block := stream.read(2**20):
            crc32c = google_crc32c.extend(crc32c, block)
    return crc32c
