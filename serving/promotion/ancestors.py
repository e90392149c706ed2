"""What a model has learned from through the weights that it began with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.errors import TpulineError
from tpuline.serving.promotion.twins import count_twins, keep_hashes
from tpuline.serving.score import as_seen_by


@dataclass
class Ancestors:
    """Two models mostly share theirs, so each dataset is gone through once."""

    bucket: Bucket
    warnings: list[str] = field(default_factory=list)
    _counted: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    def twins(self, datasets: Sequence[str], tested: Manifest) -> np.ndarray:
        """For each test example, the most twins in any one of these. A table that grows holds a row in many."""
        most = np.zeros(1, np.uint32)
        for name in datasets:
            if (key := (name, tested.digest)) not in self._counted:
                self._counted[key] = self._count(name, tested)
            most = np.maximum(most, self._counted[key])
        return most

    def _count(self, name: str, tested: Manifest) -> np.ndarray:
        try:
            learned = self.bucket.load(layout.manifest(name), Manifest)
            keep_hashes(self.bucket, learned, ("train", "validation"))  # Every later descendant will ask again.
            twins = count_twins(self.bucket, as_seen_by(learned, tested), learned)
        except TpulineError:
            self.warnings.append(
                f"An ancestor's data, {self.bucket.locate(layout.dataset(name))}, cannot be read, so test examples "
                "that it learned from may have counted in the score."
            )
            return np.zeros(1, np.uint32)
        return twins["train"] + twins["validation"]
