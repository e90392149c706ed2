"""Tells what tpuline itself wrote in a user's folder, so that it never passes for code."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tpuline.cloud.storage.bucket import DIGEST
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.trainer.cache import cache_folder

OPENING_BYTES = 1024
OPENINGS = {
    ".html": re.compile(rb'\s*<!doctype html>\n<html lang="en">\n(<meta .*\n){2}<title>.*: run [a-z0-9-]+</title>'),
    ".yaml": re.compile(rb"components:\r?\n  comp-check:\s+executorLabel: exec-check"),
}
"""Of a report and of a compiled pipeline, which may have come from another machine."""


def note_written(files: Iterable[Path]) -> None:
    """Predictions and fetched files have no room for a mark, so this machine remembers them until they are edited."""
    stamps = defaultdict(list)
    for file in files:
        stamps[file.parent].append(_stamp(file))
    with suppress(OSError):  # With no cache, they count as code.
        for folder, lines in stamps.items():
            (ledger := _ledger(folder)).parent.mkdir(exist_ok=True)
            ledger.write_text("\n".join({*lines, *map(_stamp, written_in(folder))}))


def written_in(folder: Path) -> set[Path]:
    try:
        stamps = set(_ledger(folder).read_text().split())
    except OSError:
        return set()
    return {file for file in folder.iterdir() if file.is_file() and _stamp(file) in stamps}


def shows_it_is_output(path: Path) -> bool:
    """A report, a compiled pipeline, a local bucket or a converted dataset."""
    if path.is_dir():
        dataset = path.parent.name == layout.DATASETS and re.fullmatch(DIGEST, path.name)
        return bool(dataset) or b'"deadline_account"' in _opening(path / layout.DEPLOYMENT, 8 * OPENING_BYTES)
    return path.suffix in OPENINGS and bool(OPENINGS[path.suffix].match(_opening(path, OPENING_BYTES)))


def _opening(file: Path, size: int) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        return stream.read(size)


def _ledger(folder: Path) -> Path:
    return cache_folder("written", "folders") / digest(os.fsencode(folder.resolve()))


def _stamp(file: Path) -> str:
    status = file.stat()
    return digest(f"{file.name!r} {status.st_size} {status.st_mtime_ns}")
