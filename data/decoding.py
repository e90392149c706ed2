"""Opens a source file, gzipped or not, and explains one that cannot be decoded."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from tpuline.job.errors import BadInput

GZIP = b"\x1f\x8b\x08"


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as stream:
        return stream.read(count)


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, "gzip" if first_bytes(path, 3) == GZIP else None)


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """Every kind of line end reads as one newline."""
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding)


def text_blocks(path: Path, name: str, encoding: str) -> Iterator[str]:
    with explained(name, encoding), open_text(path, encoding) as stream:
        while block := stream.read(2**20):
            if "\0" in block:
                raise UnicodeError
            yield block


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
