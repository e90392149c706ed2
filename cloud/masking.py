"""Keeps secrets' values out of what a process stores or prints. Like its variables, they are the whole process's."""

import base64
import bz2
import gzip
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, get_origin
from urllib.parse import quote

from pydantic import BaseModel

MASK = b"***"
TELLING_BYTES = 12
"""A shorter part of a value would turn up in other text by chance."""
CHUNK_BYTES = 2**20
UNPACKERS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
"""By a file's first bytes."""

_forms: tuple[bytes, ...] = ()
"""The longest first, since one may begin another."""


def conceal(values: Iterable[str]) -> None:
    global _forms
    _forms = tuple(sorted({*_forms, *(form for value in values for form in _spellings(value))}, key=len, reverse=True))


def masked(value: Any) -> Any:
    """A copy of a text, a list or a document."""
    if not _forms:
        return value
    if isinstance(value, str):
        return os.fsdecode(_pattern(_forms).sub(MASK, os.fsencode(value)))
    if isinstance(value, list):
        return [masked(item) for item in value]
    if isinstance(value, BaseModel):
        free = [name for name, field in type(value).model_fields.items() if get_origin(field.annotation) is not Literal]
        return value.model_copy(update={name: masked(getattr(value, name)) for name in free})
    return value


def masked_stream(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Holds back only an ending that the next chunk could make a value of."""
    held = b""
    for chunk in chunks:
        if forms := _forms:
            data, pattern = held + chunk, _pattern(forms)
            cut = min(_unfinished(data, form) for form in forms)
            cut = next((found.start() for found in pattern.finditer(data) if found.start() < cut < found.end()), cut)
            chunk, held = pattern.sub(MASK, data[:cut]), data[cut:]
        if chunk:
            yield chunk
    if held:
        yield _pattern(_forms).sub(MASK, held)


def holds_secret(file: Path) -> bool:
    """As it lies, or compressed as zip, gzip, bzip2 or xz."""
    return bool(_forms) and any(form in window for window in windows(file, len(_forms[0])) for form in _forms)


def windows(file: Path, overlap: int) -> Iterator[bytes]:
    """All of a file in pieces, as it lies and then unpacked."""
    with file.open("rb") as stream:
        yield from _windows(stream, overlap)
    # What is cut off, encrypted or only looks like an archive is searched as far as it can be read.
    with suppress(OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
        for unpacked in _unpacked(file):
            yield from _windows(unpacked, overlap)


def _windows(stream: IO[bytes], overlap: int) -> Iterator[bytes]:
    window = b""
    while chunk := stream.read(CHUNK_BYTES):
        yield (window := window[-overlap:] + chunk)


def _unpacked(file: Path) -> Iterator[IO[bytes]]:
    with file.open("rb") as stream:
        start = stream.read(8)
    for magic, unpack in UNPACKERS.items():
        if start.startswith(magic):
            with unpack(file) as stream:
                yield stream
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            yield from (archive.open(each) for each in archive.infolist() if each.compress_type != zipfile.ZIP_STORED)


def _spellings(value: str) -> set[bytes]:
    """As it is, and as a repr, JSON, a URL or an authorization header holds it. A key file also line by line."""
    value = value.strip()
    raw = os.fsencode(value)
    whole = {raw, *map(os.fsencode, (repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw, safe="")))}
    # Base64 depends on what comes before: three alignments, less the characters that a neighbour shares.
    encoded = (base64.b64encode(raw[skip : len(raw) - (len(raw) - skip) % 3]) for skip in range(3))
    # NumPy keeps text as UTF-32.
    wide = (value.encode(encoding, "surrogatepass") for encoding in ("utf-16-le", "utf-32-le"))
    parts = {*encoded, *wide, *map(bytes.strip, raw.splitlines())}
    return (whole - {b""}) | {part for part in parts if len(part) >= TELLING_BYTES}


def _pattern(forms: tuple[bytes, ...]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, forms)))


def _unfinished(data: bytes, form: bytes) -> int:
    """Where an ending of `data` starts that `form` begins with; else its length."""
    start = data.find(form[0], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(data[start:]):
        start = data.find(form[0], start + 1)
    return len(data) if start < 0 else start
