"""One batch of images, from their files to rows that are ready to be shuffled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import google_crc32c
import numpy as np
import pyarrow as pa

from tpuline.cloud.storage.bucket import TRANSFERS
from tpuline.data.columns import measure
from tpuline.data.images.folders import named_as_image
from tpuline.data.images.labels import Row
from tpuline.data.images.pixels import (
    BadImage,
    Levels,
    check_bytes,
    normalised,
)
from tpuline.data.images.twins import SIGHTING, Twins
from tpuline.data.parallel import ordered_map
from tpuline.data.precision import with_rests
from tpuline.data.shuffle import Rows, Tally
from tpuline.data.sources import SourceFile
from tpuline.data.splits import split_by_hash
from tpuline.job.data import Data, Split, Splits
from tpuline.job.documents.manifest import SPLITS, Shape


@dataclass(frozen=True, slots=True)
class SourceImage:
    name: str
    labels: Row
    origin: SourceFile | bytes
    crc32c: int
    split: Split

    def fetched(self) -> "SourceImage":
        with suppress(BadImage):
            return replace(self, origin=self.content())
        return self

    def content(self) -> bytes:
        if isinstance(self.origin, bytes):
            return self.origin
        check_bytes(self.origin.size)
        return self.origin.read()


@dataclass(frozen=True)
class Treatment:
    """Where a reading shows that this was wrong, the images are read again."""

    shape: Shape
    levels: Levels | None
    twins: Twins = field(default_factory=Twins)


def prepare_batch(
    data: Data,
    cut: Splits,
    treatment: Treatment,
    targets: dict[str, pa.DataType],
    precise: Sequence[str],
    pictures: list[SourceImage],
) -> Rows:
    tally, images, labels, seen = Tally(), [], [], []
    classes = [name for name, kind in targets.items() if not pa.types.is_floating(kind)]
    # A download mostly waits, so several run ahead of the decoding.
    remote = data.sources()[0].startswith("gs://")
    for picture in ordered_map(SourceImage.fetched, pictures, TRANSFERS) if remote else pictures:
        if targets and not picture.labels:
            tally.skipped.add(1, [f"{picture.name}: it is in no class folder"], bad=False)
            continue
        try:
            image = normalised(picture.content(), treatment.shape, treatment.levels)
        except BadImage as reason:
            # A README or a list of labels is no damaged image.
            tally.skipped.add(1, [f"{picture.name}: {reason}"], bad=named_as_image(picture.name))
            continue
        if objection := treatment.twins.objection(image.pixels, given := SPLITS.index(picture.split)):
            tally.skipped.add(1, [f"{picture.name}: {objection}"], bad=False)
            continue
        labels.append(picture.labels)
        images.append(image.content)
        label = google_crc32c.value(repr([picture.labels[name] for name in classes]).encode())
        seen.append((image.pixels, given, picture.crc32c, 0, label))
        tally.spans += [(*image.span, picture.name)] if image.span else []
        if image.had[2] > treatment.shape[2] and not data.channels:
            tally.findings.doubted.add("image")
    tally.pictures = [sightings := np.array(seen, SIGHTING)]
    # By content, so that copies of an image share a split, and a renamed or relabelled one stays in its own.
    splits = split_by_hash({"image": pa.array(sightings["file"].astype(np.int64))}, cut, sightings["given"])
    splits[:] = sightings["split"] = [*map(treatment.twins.homes.get, sightings["pixels"].tolist(), splits.tolist())]
    columns = {"image": pa.array(images, pa.binary())}
    columns |= {name: pa.array([row[name] for row in labels], kind) for name, kind in targets.items()}
    tally.statistics = {name: measure(data, name, values, splits == 0) for name, values in columns.items()}
    return Rows(with_rests(columns, precise), splits, tally)
