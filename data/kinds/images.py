"""Images in class folders, with a table of labels or in IDX files: decoded, resized, split by a hash, and shuffled."""

import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from PIL import Image

from tpuline.cloud.storage.bucket import TRANSFERS
from tpuline.data import runners
from tpuline.data.categories import as_joined, joined_spellings
from tpuline.data.columns import describe, measure
from tpuline.data.conversion import Conversion
from tpuline.data.decoding import explained, open_bytes
from tpuline.data.images.folders import arranged, named_as_image
from tpuline.data.images.labels import Labels, Row, read_labels
from tpuline.data.images.pixels import (
    MAX_PIXELS,
    BadImage,
    Levels,
    check_bytes,
    encoded,
    levels_for,
    measured,
    normalised,
    usual_shape,
)
from tpuline.data.images.twins import SIGHTING, Twins
from tpuline.data.own_splits import apart, untrained_classes
from tpuline.data.parallel import ordered_map
from tpuline.data.precision import with_rests
from tpuline.data.shuffle import BatchSource, Rows, Shuffled, Tally
from tpuline.data.sources import SourceFile
from tpuline.data.splits import split_by_hash
from tpuline.job.data import ColumnType, Data, Split, Splits
from tpuline.job.documents.manifest import SPLITS, Manifest, Shape
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

LABEL = "label"
SAMPLE = 32
FLAT = 2 / 255
BATCHES = 64
"""Enough to keep every core busy to the end."""
MIN_BATCH, MAX_BATCH = 16, 512
BATCH_BYTES = 64 * 2**20
IDX_IMAGES = re.compile(r"images([-.])idx3(?=-ubyte(\.gz)?$)")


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


def convert(conversion: Conversion) -> Manifest:
    data, files, pictures = conversion.data, apart(conversion.files), []
    labels = Labels({LABEL: "category"}, {LABEL: pa.dictionary(pa.int32(), pa.string())})
    if pairs := [] if data.labels else _idx_pairs(files):
        labelled = any(labels for _, labels in pairs)
        sample = list(islice(_unpacked(pairs[0]), 1))
    else:
        labels = _table_of_labels(conversion, files) if data.labels else labels
        pictures = [_picture(*row) for row in (labels.rows.items() if data.labels else _by_folder(conversion, labels))]
        named = [each for each in pictures if named_as_image(each.name)]
        labelled = any(each.labels for each in named or pictures)
        sample = [*pictures[:: len(pictures) // SAMPLE + 1], *named[:1]]
    shape = usual_shape(Counter(() if data.size and data.channels else _shapes(sample)), data)
    targets = labels.arrow_types if labelled else {}
    given = {each.split for each in pictures if each.labels or not labelled}
    cut = data.cut.without(given)
    data = data.model_copy(update={"features": ["image"], "target": list(targets)})

    def run(treatment: Treatment) -> Shuffled:
        share = MAX_BATCH if pairs else max(MIN_BATCH, len(pictures) // BATCHES)
        step = min(share, MAX_BATCH, BATCH_BYTES // math.prod(treatment.shape))
        prepare = partial(_prepare, data, cut, treatment, targets, labels.precise)
        if pairs:
            return runners.run(conversion, BatchSource(pairs, partial(_read_idx, step), prepare, data.seed))
        batches = [pictures[start : start + step] for start in range(0, len(pictures), step)]
        return runners.run(conversion, BatchSource(batches, _as_one, prepare, data.seed))

    shuffled = run(treatment := Treatment(shape, data.settled.get("image", Spelling()).levels))
    if (mended := _mended(treatment, shuffled.tally)) != treatment:
        shuffled = run(treatment := mended)
    if twins := Twins.among(np.concatenate(shuffled.tally.pictures)):
        before, shuffled = shuffled.tally.examples.total(), run(replace(treatment, twins=twins))
        if twins.disputed and 2 * shuffled.tally.examples.total() < before:
            raise BadInput(f"{conversion.source}: {shuffled.tally.skipped.notes[0]}, as are most. Keep each in one.")
    tally = shuffled.tally
    count = tally.examples.total()
    tally.skipped.check(count + tally.skipped.bad, data.max_bad, "images")
    tally.skipped.merge(labels.skipped)
    conversion.require_training(tally.examples, tally.skipped)
    types: dict[str, ColumnType] = {"image": "image", **{name: labels.types[name] for name in targets}}
    if labelled and not data.labels and len(tally.statistics[LABEL].counts or ()) == 1:  # One folder is no class.
        data.target = None
    fields = describe(data, conversion.source, types, tally.statistics, count)
    fields["warnings"] += [*labels.warnings, *twins.warnings]
    for column in fields["columns"]:
        column.spelling, column.precise = labels.spellings.get(column.name, Spelling()), column.name in labels.precise
    fields["columns"][0].spelling = Spelling(levels=treatment.levels)
    if levels := treatment.levels:
        fields["notes"].append(
            f"In images of floats or signed numbers, {levels[0]:g} is black and {levels[1]:g} white."
        )
    if given - {"train"} and not data.has_own_splits:
        fields["notes"].append("The folders name the splits.")
        fields["warnings"] += untrained_classes(conversion.source, fields["columns"][-1])
    return conversion.manifest(
        tally.skipped,
        **fields,
        image_shape=treatment.shape,
        split_key=["image"],
        shards=shuffled.write(),
        examples=tally.examples,
    )


def _mended(treatment: Treatment, tally: Tally) -> Treatment:
    """The sample may have been all gray, where the rest is not. And one scale must hold for all."""
    shape = (*treatment.shape[:2], 3) if tally.findings.doubted else treatment.shape
    return Treatment(shape, treatment.levels or (_one_scale(tally.spans) if tally.spans else None))


def _one_scale(spans: list[tuple[float, float, str]]) -> Levels:
    lows, highs, names = (np.array(each) for each in zip(*spans, strict=True))
    low, high = levels_for(float(lows.min()), float(highs.max()))
    if 0 < np.median(highs - lows) < FLAT * (high - low):
        odd = np.maximum(highs - np.median(highs), np.median(lows) - lows).argmax()
        raise BadInput(
            f"{names[odd]} holds numbers from {lows[odd]:g} to {highs[odd]:g}. On one scale with that, most images "
            "would lose all their detail. Remove it, or clip the images to one range."
        )
    return low, high


def _table_of_labels(conversion: Conversion, files: list[SourceFile]) -> Labels:
    labels = read_labels(conversion, files)
    found = {file.address for file in labels.rows}
    if others := [file.name for file in files if file.address not in found and named_as_image(file.name)]:
        why = f"It gives no label to {len(others):,} of the images, such as {others[0]}, so they are left out."
        labels.warnings.append(Problem(where="data.labels", why=why, fix="To use them, give each one row."))
    conversion.require_training(Counter(file.split for file in labels.rows), labels.skipped)
    return labels


def _by_folder(conversion: Conversion, labels: Labels) -> Iterator[tuple[SourceFile, Row]]:
    """Folders whose names differ only in spelling are one class."""
    placed = arranged(conversion.files_by_split, conversion.source)
    counts = Counter(folder for _, folder in placed if folder and len(folder) > 1)  # Else, an alphabet.
    if usual := joined_spellings(counts, conversion.data.settled.get(LABEL, Spelling()).values):
        labels.spellings[LABEL] = Spelling(values=usual)
        why = f"Folders that spell a class in several ways are joined: {as_joined(usual)}."
        labels.warnings.append(Problem(where="data.source", why=why, fix="If they are other classes, rename them."))
    return ((file, {LABEL: usual.get(folder, folder)} if folder else {}) for file, folder in placed)


def _picture(file: SourceFile, labels: Row) -> SourceImage:
    return SourceImage(file.name, labels, file, file.crc32c, file.split)


def _as_one(pictures: list[SourceImage]) -> list[list[SourceImage]]:
    return [pictures]


def _unpacked(pair: tuple[SourceFile, Any]) -> Iterator[SourceImage]:
    for number, (pixels, label) in enumerate(_idx_images(*pair), 1):
        content = encoded(Image.fromarray(pixels))
        checksum = google_crc32c.value(pixels.tobytes())
        labels = {LABEL: label} if label else {}
        yield SourceImage(f"{pair[0].name}, image {number}", labels, content, checksum, pair[0].split)


def _read_idx(step: int, pair: tuple[SourceFile, Any]) -> Iterator[list[SourceImage]]:
    pictures = _unpacked(pair)
    return iter(lambda: list(islice(pictures, step)), [])


def _shapes(pictures: list[SourceImage]) -> Iterator[Shape]:
    for picture in pictures:
        with suppress(BadImage):
            yield measured(picture.content())


def _prepare(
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


def _idx_pairs(files: list[SourceFile]) -> list[tuple[SourceFile, SourceFile | None]]:
    """Each file of images, with the labels that lie beside it."""
    found = [file for file in files if IDX_IMAGES.search(file.name)]
    by_name = {(file.split, file.name): file for file in files} if found else {}
    return [(file, by_name.get((file.split, IDX_IMAGES.sub(r"labels\1idx1", file.name)))) for file in found]


def _idx_images(images: SourceFile, labels: SourceFile | None) -> Iterator[tuple[np.ndarray, str | None]]:
    if labels is None:
        return ((pixels, None) for pixels in _idx_items(images, 3))
    return _idx_labelled(images, labels)


def _idx_labelled(images: SourceFile, labels: SourceFile) -> Iterator[tuple[np.ndarray, str]]:
    try:
        yield from zip(_idx_items(images, 3), map(str, _idx_items(labels, 1)), strict=True)
    except ValueError:
        raise BadInput(f"{labels.name} does not hold one label for each image of {images.name}. Pair them.") from None


def _idx_items(file: SourceFile, dimensions: int) -> Iterator[np.ndarray]:
    with file.on_disk() as path, explained(file.name), open_bytes(path) as stream:
        magic, count, *shape = struct.unpack(
            f">{dimensions + 1}I", stream.read(4 + 4 * dimensions).ljust(4 + 4 * dimensions)
        )
        if magic != 0x800 + dimensions or not 0 < (size := math.prod(shape)) <= MAX_PIXELS:
            raise OSError("it is no IDX file of bytes")
        for _ in range(count):
            if len(item := stream.read(size)) < size:
                raise OSError("it ends early")
            yield np.frombuffer(item, np.uint8).reshape(shape)
