"""Secrets in the files that a script leaves for the bucket."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tpuline.cloud.masking import CHUNK_BYTES, holds_secret, masked, masked_stream
from tpuline.cloud.storage.folder import replacing
from tpuline.job.errors import listed

BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
"""Control bytes that no log or other text has."""


class Leaks:
    """Every file passes here before it is uploaded. Text is masked. Any other file would break, so it is withheld."""

    def __init__(self) -> None:
        self.masked: set[str] = set()
        self.withheld: set[str] = set()

    def admit(self, file: Path, name: str) -> bool:
        """Whether the file, which this may change, can be stored under that name."""
        if masked(name) == name:
            if not holds_secret(file):
                return True
            if not any(map(BINARY.search, _chunks(file))):
                with replacing(file) as partial_file, partial_file.open("wb") as clean:
                    clean.writelines(masked_stream(_chunks(file)))
                self.masked.add(name)
                return True
        self.withheld.add(masked(name))
        return False

    @property
    def warnings(self) -> list[str]:
        opening = f"The script wrote a secret's value into {listed(sorted(self.masked))}"
        return [f"{opening}. The bucket's copy has *** in its place."] if self.masked else []

    @property
    def refusal(self) -> str:
        return (
            f"The script wrote a secret's value into {listed(sorted(self.withheld))}, where it cannot be masked. "
            "That was not stored, and the rest of the output was. Keep the value out of the arguments and settings "
            "that the script saves. If it is not a secret, move it to script.env."
        )


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")
