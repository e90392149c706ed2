"""What each kind of data is given. A kind is a file in kinds/ with `convert(Conversion) -> Manifest`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpuline.cloud.bucket import Bucket
from tpuline.components.convert.skipped import Skipped
from tpuline.components.convert.sources import SourceFile
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.job.manifest import Manifest
from tpuline.job.site import Site

Progress = Callable[[str], object]


@dataclass
class Conversion:
    data: Data
    listings: dict[str, list[SourceFile]]
    """By source address."""
    digest: str
    bucket: Bucket
    scratch: Path
    site: Site | None
    progress: Progress

    @property
    def files(self) -> list[SourceFile]:
        return [file for files in self.listings.values() for file in files]

    @property
    def folder(self) -> str:
        return layout.dataset(self.digest)

    @property
    def source(self) -> str:
        """The source, as messages name it."""
        return self.data.sources()[0].partition("?" if "https://" in self.data.sources()[0] else "\0")[0]

    def manifest(self, skipped: Skipped, **fields: Any) -> Manifest:
        return Manifest(
            digest=self.digest,
            kind=self.data.kind,
            split=self.data.split,
            window=self.data.window,
            skipped=skipped.count,
            skipped_notes=skipped.notes,
            **fields,
        )
