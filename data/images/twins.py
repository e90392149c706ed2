"""One picture in several files. Its copies must share a split, and agree on its class."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tpuline.job.documents.manifest import SPLITS
from tpuline.job.problem import Problem

SIGHTING = np.dtype([("pixels", "u8"), ("given", "u1"), ("file", "u4"), ("split", "u1"), ("label", "u4")])
"""Of one image: checksums of its pixels, its file and its classes; the split that the user gave, and the one it got."""


@dataclass(frozen=True)
class Twins:
    homes: dict[int, int] = field(default_factory=dict)
    """By picture whose copies fell into several splits, the one that it belongs to."""
    disputed: frozenset[int] = frozenset()
    """The pictures that have several classes."""
    leaked: int = 0
    """The test images that had a twin in training."""

    @classmethod
    def among(cls, sightings: np.ndarray) -> "Twins":
        _, pictures, counts = np.unique(sightings["pixels"], return_inverse=True, return_counts=True)
        copies = np.sort(sightings[counts[pictures] > 1])
        first = copies[copies["pixels"].searchsorted(copies["pixels"])]
        disputed = np.isin(copies["pixels"], copies["pixels"][copies["label"] != first["label"]])
        astray = first[(copies["split"] != first["split"]) & ~disputed]
        trained = np.isin(copies["pixels"], copies["pixels"][copies["split"] == 0])
        return cls(
            dict(zip(astray["pixels"].tolist(), astray["split"].tolist(), strict=True)),
            frozenset(copies["pixels"][disputed].tolist()),
            int((trained & ~disputed & (copies["split"] == SPLITS.index("test"))).sum()),
        )

    def __bool__(self) -> bool:
        return bool(self.homes or self.disputed)

    def objection(self, pixels: int, given: int) -> str:
        """Why an image is left out. One that the user held out cannot be moved."""
        if pixels in self.disputed:
            return "the same picture is in another class too"
        home = self.homes.get(pixels, given)
        return f"the same picture is in the {SPLITS[home]} split" if given and home != given else ""

    @property
    def warnings(self) -> Iterator[Problem]:
        if self.homes:
            why = (
                f"{self.leaked:,} test images had a twin in training, with the same pixels. In all, "
                f"{len(self.homes):,} pictures lay in several splits, and each is now in one."
            )
            yield Problem(where="data.source", why=why, fix="Remove the copies, and conversion is quicker.")
        if self.disputed:
            why = f"Pictures in more than one class are left out, with all their copies: {len(self.disputed):,}."
            yield Problem(where="data.source", why=why, fix="Keep each in one class.")
