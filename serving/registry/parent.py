"""Finds the version that `train.start_from` names, and what a run inherits from it."""

import tempfile
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.card import CARD, Card
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.parent import Parent
from tpuline.job.documents.registry import Version
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.models.inheritance import inherited
from tpuline.models.weights import read_shapes
from tpuline.serving.registry.versions import read_registry

FROM_NOTHING = "train.start_from: no version is current yet, so this model starts from nothing."


def find_parent(bucket: Bucket, job: Job) -> Version | None:
    """None where the job names none, or no version is current."""
    if not job.train.start_from:
        return None
    registry = read_registry(bucket, job.name)
    try:
        return registry.current if job.train.start_from == "current" else registry.version(job.train.start_from)
    except BadInput as error:
        raise BadInput(f"train.start_from: {error}") from None


def as_child_of(bucket: Bucket, name: str, version: Version, manifest: Manifest) -> Manifest:
    """The data, as a model sees it that begins with this version's weights."""
    card = bucket.find(f"{layout.version(name, version.version)}/{CARD}", Card)
    if not card or not bucket.exists(key := layout.weights(version.run)):
        lack = (
            f"{bucket.locate(layout.weights(version.run))} is gone"
            if card
            else "a script made it, or its files are gone"
        )
        raise BadInput(
            f"train.start_from: version {version.version} has no weights to begin with: {lack}. "
            "Name another version, or remove the key to start from nothing."
        )
    with tempfile.TemporaryDirectory() as scratch:
        bucket.download(key, file := Path(scratch, "weights.npz"))
        shapes = read_shapes(file, bucket.locate(key))
    return inherited(card.manifest, manifest, Parent(version=version.version, run=version.run, shapes=shapes))
