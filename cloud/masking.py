"""Keeps secrets' values out of what a process stores or prints. Like its variables, they are the whole process's."""

import base64
import json
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_origin
from urllib.parse import quote

from pydantic import BaseModel

MASK = b"***"
TELLING_BYTES = 12
"""A shorter part of a value would turn up in other text by chance."""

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
    if not _forms or not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(form) >= 0 for form in _forms)


def _spellings(value: str) -> set[bytes]:
    """As it is, and as a repr, JSON, a URL or an authorization header holds it. A key file also line by line."""
    value = value.strip()
    raw = os.fsencode(value)
    whole = {raw, *map(os.fsencode, (repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw, safe="")))}
    # Base64 depends on what comes before: three alignments, less the characters that a neighbour shares.
    encoded = (base64.b64encode(raw[skip : len(raw) - (len(raw) - skip) % 3]) for skip in range(3))
    parts = {*encoded, *map(bytes.strip, raw.splitlines())}
    return (whole - {b""}) | {part for part in parts if len(part) >= TELLING_BYTES}


def _pattern(forms: tuple[bytes, ...]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, forms)))


def _unfinished(data: bytes, form: bytes) -> int:
    """Where an ending of `data` starts that `form` begins with; else its length."""
    start = data.find(form[0], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(data[start:]):
        start = data.find(form[0], start + 1)
    return len(data) if start < 0 else start
