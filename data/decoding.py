"""Opens a source file, gzipped or not, and explains one that cannot be decoded."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

import pyarrow as pa

from tpuline.job.errors import BadInput

Marked = Literal["gzip", "parquet", "workbook"]
MARKS: dict[bytes, Marked] = {
    b"\x1f\x8b\x08": "gzip",
    b"PAR1\x15": "parquet",  # With the byte that opens its first page, since PAR1 may also be a column's name.
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as stream:
        return stream.read(count)


def marked_as(path: Path) -> Marked | None:
    """What a file's first bytes say that it is. Its name may say nothing, as a download's often does."""
    start = first_bytes(path, max(map(len, MARKS)))
    return next((kind for mark, kind in MARKS.items() if start.startswith(mark)), None)


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, "gzip" if marked_as(path) == "gzip" else None)


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """Every kind of line end reads as one newline."""
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding)


def text_blocks(path: Path, name: str, encoding: str) -> Iterator[str]:
    with explained(name, encoding), open_text(path, encoding) as stream:
        yield from _texts(partial(stream.read, 2**20))


def text_lines(path: Path, name: str, encoding: str, longest: int) -> Iterator[str]:
    """A longer line comes in parts of that length."""
    with explained(name, encoding), open_text(path, encoding) as stream:
        yield from _texts(partial(stream.readline, longest))


def _texts(read: Callable[[], str]) -> Iterator[str]:
    """UTF-16 and binary files can pass for UTF-8, but not without NUL bytes."""
    while text := read():
        if "\0" in text:
            raise UnicodeError
        yield text


@contextmanager
def explained(name: str, encoding: str = "utf-8") -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise BadInput(
            f"{name} is not {encoding.upper()} text, or holds NUL bytes. "
            "Save it as plain UTF-8, or set data.encoding (cp1252, utf-16, ...)."
        ) from None
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise BadInput(f"{name} cannot be read ({str(error)[:200]}). Is it whole? Copy or export it again.") from None
