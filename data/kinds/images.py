"""Images in class folders, with a table of labels or in IDX files: decoded, resized, split by a hash, and shuffled."""

import math
import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from PIL import Image

from tpuline.cloud.bucket import TRANSFERS
from tpuline.data import runners
from tpuline.data.columns import describe, measure
from tpuline.data.conversion import Conversion
from tpuline.data.decoding import explained, open_bytes
from tpuline.data.labels import Labels, Row, read_labels
from tpuline.data.own_splits import SPLIT_WORDS, apart
from tpuline.data.parallel import ordered_map
from tpuline.data.pixels import MAX_PIXELS, BadImage, Shape, check_bytes, encoded, measured, normalised, usual_shape
from tpuline.data.shuffle import BatchSource, Rows, Tally
from tpuline.data.sources import SourceFile
from tpuline.data.splits import split_by_hash
from tpuline.job.data import ColumnType, Data, Split, Splits
from tpuline.job.errors import BadInput
from tpuline.job.manifest import SPLITS, Manifest
from tpuline.job.verdict import Problem

LABEL = "label"
SAMPLE = 32
BATCHES = 64
"""Enough to keep every core busy to the end."""
MIN_BATCH, MAX_BATCH = 16, 512
BATCH_BYTES = 64 * 2**20
SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
    ".pgm",
    ".ppm",
}
SPLIT_FOLDERS = set().union(*SPLIT_WORDS.values())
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


def convert(conversion: Conversion) -> Manifest:
    data, files, pictures = conversion.data, apart(conversion.files), []
    labels = Labels({LABEL: "category"}, {LABEL: pa.dictionary(pa.int32(), pa.string())})
    if pairs := [] if data.labels else _idx_pairs(files):
        labelled = any(labels for _, labels in pairs)
        sample = list(islice(_unpacked(pairs[0]), 1))
    else:
        labelled = bool(data.labels) or _in_class_folders(conversion)
        labels = _table_of_labels(conversion, files) if data.labels else labels
        pictures = [_picture(*row) for row in (labels.rows.items() if data.labels else map(_by_folder, files))]
        sample = pictures[:: len(pictures) // SAMPLE + 1]
        sample += list(islice((each for each in pictures if _named_as_image(each.name)), 1))
    shape = usual_shape(Counter(() if data.size and data.channels else _shapes(sample)), data)
    targets = labels.arrow_types if labelled else {}
    cut = data.split.without({each.split for each in pictures}) if data.split.column else data.cut
    data = data.model_copy(update={"features": ["image"], "target": list(targets)})

    def source(shape: Shape) -> BatchSource:
        share = MAX_BATCH if pairs else max(MIN_BATCH, len(pictures) // BATCHES)
        step = min(share, MAX_BATCH, BATCH_BYTES // math.prod(shape))
        prepare = partial(_prepare, data, cut, shape, targets)
        if pairs:
            return BatchSource(pairs, partial(_read_idx, step), prepare, data.seed)
        batches = [pictures[start : start + step] for start in range(0, len(pictures), step)]
        return BatchSource(batches, _as_one, prepare, data.seed)

    shuffled = runners.run(conversion, source(shape))
    if shuffled.tally.findings.doubted:  # The sample was all gray, and the rest is not.
        shape = (*shape[:2], 3)
        shuffled = runners.run(conversion, source(shape))
    tally = shuffled.tally
    count = tally.examples.total()
    tally.skipped.check(count + tally.skipped.bad, data.max_bad, "images")
    tally.skipped.merge(labels.skipped)
    conversion.require_training(tally.examples, tally.skipped)
    types: dict[str, ColumnType] = {"image": "image", **{name: labels.types[name] for name in targets}}
    if labelled and not data.labels and len(tally.statistics[LABEL].counts or ()) == 1:  # One folder is no class.
        data.target = None
    fields = describe(data, conversion.source, types, tally.statistics, count)
    fields["warnings"] += labels.warnings
    return conversion.manifest(
        tally.skipped,
        **fields,
        image_shape=shape,
        split_key=["image"],
        shards=shuffled.write(),
        examples=tally.examples,
    )


def _table_of_labels(conversion: Conversion, files: list[SourceFile]) -> Labels:
    labels = read_labels(conversion, files)
    found = {file.address for file in labels.rows}
    if others := [file.name for file in files if file.address not in found and _named_as_image(file.name)]:
        why = f"It gives no label to {len(others):,} of the images, such as {others[0]}, so they are left out."
        labels.warnings.append(Problem(where="data.labels", why=why, fix="To use them, give each one row."))
    conversion.require_training(Counter(file.split for file in labels.rows), labels.skipped)
    return labels


def _in_class_folders(conversion: Conversion) -> bool:
    named = [file for file in conversion.files if _named_as_image(file.name)]
    paths = (file.name.split("/") for file in named or conversion.files)
    folders = {parts[0]: len(parts) for parts in paths if len(parts) > 1}
    if folders and {folder.lower() for folder in folders} <= SPLIT_FOLDERS and max(folders.values()) > 2:
        raise BadInput(
            f"{conversion.source}: its folders ({', '.join(folders)}) name splits, not classes. "
            "Give each in data.source, as {train: FOLDER, test: FOLDER}."
        )
    return bool(folders)


def _named_as_image(name: str) -> bool:
    return PurePosixPath(name.lower()).suffix in SUFFIXES


def _by_folder(file: SourceFile) -> tuple[SourceFile, Row]:
    folder, nested, _ = file.name.partition("/")
    return file, {LABEL: folder} if nested else {}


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
    data: Data, cut: Splits, shape: Shape, targets: dict[str, pa.DataType], pictures: list[SourceImage]
) -> Rows:
    tally, images, labels, checksums, given = Tally(), [], [], [], []
    # A download mostly waits, so several run ahead of the decoding.
    remote = data.sources()[0].startswith("gs://")
    for picture in ordered_map(SourceImage.fetched, pictures, TRANSFERS) if remote else pictures:
        if targets and not picture.labels:
            tally.skipped.add(1, [f"{picture.name}: it is in no class folder"], bad=False)
            continue
        try:
            image, found = normalised(picture.content(), shape)
        except BadImage as reason:
            # A README or a list of labels is no damaged image.
            tally.skipped.add(1, [f"{picture.name}: {reason}"], bad=_named_as_image(picture.name))
            continue
        labels.append(picture.labels)
        checksums.append(picture.crc32c)
        given.append(SPLITS.index(picture.split))
        images.append(image)
        if found[2] > shape[2] and not data.channels:
            tally.findings.doubted.add("image")
    # By content, so that copies of an image share a split, and a renamed or relabelled one stays in its own.
    splits = split_by_hash({"image": pa.array(checksums, pa.int64())}, cut, np.array(given))
    columns = {"image": pa.array(images, pa.binary())}
    columns |= {name: pa.array([row[name] for row in labels], kind) for name, kind in targets.items()}
    tally.statistics = {name: measure(data, name, values, splits == 0) for name, values in columns.items()}
    return Rows(columns, splits, tally)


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
