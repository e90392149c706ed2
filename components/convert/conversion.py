"""What each kind of data is given. A kind is a file in kinds/ with `convert(Conversion) -> Manifest`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpuline.cloud.bucket import Bucket
from tpuline.components.convert.skipped import Skipped
from tpuline.components.convert.sources import SourceFile
from tpuline.job import layout
from tpuline.job.data import Data, Split
from tpuline.job.errors import BadInput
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

    def require_training(self, examples: Mapping[Split, int], skipped: Skipped) -> None:
        if not any(examples.values()):
            notes = "".join(f"\n  {note}" for note in skipped.notes[:5])
            raise BadInput(f"{self.source} holds no usable examples. Check data.source and data.kind.{notes}")
        if not examples["train"]:
            raise BadInput(
                f"{self.source}: none of its {sum(examples.values()):,} examples fell into the training split. "
                "Add more that differ from each other, or lower data.split."
            )

    def manifest(self, skipped: Skipped, notes: Sequence[str] = (), **fields: Any) -> Manifest:
        empty = [split for split, share in self.data.split if share and not fields["examples"][split]]
        fix = "Give it files in data.source." if self.data.kind == "tfrecords" else "Add data, or raise its share."
        return Manifest(
            notes=[*notes, *(f"The {split} split is empty. {fix}" for split in empty)],
            digest=self.digest,
            kind=self.data.kind,
            split=self.data.split,
            window=self.data.window,
            skipped=skipped.count,
            skipped_notes=skipped.notes,
            **fields,
        )
