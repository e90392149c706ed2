"""Secrets in the files that a script leaves for the bucket."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tpuline.cloud.folder import replacing
from tpuline.cloud.masking import holds_secret, masked_stream

CHUNK_BYTES = 2**20


def mask_files(output: Path, checkpoints: Path) -> Iterator[str]:
    """Masks the output's text files, and yields warnings. A checkpoint or a binary file would break if it changed."""
    for folder in (output, checkpoints):
        for file in sorted(file for file in folder.rglob("*") if file.is_file() and holds_secret(file)):
            opening = f"The script wrote a secret's value into {file.relative_to(folder.parent)}"
            if folder == checkpoints or any(b"\0" in chunk for chunk in _chunks(file)):
                yield f"{opening}, which is in the bucket as it is. Keep the value out of it, and replace the secret."
                continue
            with replacing(file) as partial_file, partial_file.open("wb") as clean:
                clean.writelines(masked_stream(_chunks(file)))
            yield f"{opening}. The bucket's copy has *** in its place."


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")
