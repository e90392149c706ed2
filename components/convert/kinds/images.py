"""Images in class folders: decoded by content, resized, split by a hash of the file, and shuffled."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import google_crc32c
import pyarrow as pa
from PIL import Image

from tpuline.cloud.bucket import TRANSFERS
from tpuline.components.convert import engines, idx
from tpuline.components.convert.columns import describe
from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.pixels import BadImage, Shape, check_bytes, encoded, measured, normalised, usual_shape
from tpuline.components.convert.shuffle import Rows, Tally, Work
from tpuline.components.convert.sources import SourceFile
from tpuline.components.convert.splits import split_by_hash
from tpuline.components.convert.statistics import Statistics
from tpuline.job.data import ColumnType, Data
from tpuline.job.errors import BadInput
from tpuline.job.manifest import Manifest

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
SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True, slots=True)
class Picture:
    name: str
    label: str | None
    origin: SourceFile | bytes
    crc32c: int

    def fetched(self) -> "Picture":
        with suppress(BadImage):
            return replace(self, origin=self.content())
        return self

    def content(self) -> bytes:
        if isinstance(self.origin, bytes):
            return self.origin
        check_bytes(self.origin.size)
        return self.origin.read()


def convert(conversion: Conversion) -> Manifest:
    data, files = conversion.data, conversion.files
    if pairs := idx.pairs(files):
        labelled = any(labels for _, labels in pairs)
        sample = list(islice(_unpacked(pairs[0]), 1))
    else:
        labelled = _in_class_folders(conversion)
        sample = list(map(_picture, files[:: len(files) // SAMPLE + 1]))
        sample += list(islice((_picture(file) for file in files if _named_as_image(file.name)), 1))
    shape = usual_shape(Counter(() if data.size and data.channels else _shapes(sample)), data)

    def work(shape: Shape) -> Work:
        share = MAX_BATCH if pairs else max(MIN_BATCH, len(files) // BATCHES)
        step = min(share, MAX_BATCH, BATCH_BYTES // math.prod(shape))
        prepare = partial(_prepare, data, shape, labelled)
        if pairs:
            return Work(pairs, partial(_read_idx, step), prepare, data.seed)
        return Work(
            [files[start : start + step] for start in range(0, len(files), step)], _read_files, prepare, data.seed
        )

    shuffled = engines.run(conversion, work(shape))
    if shuffled.tally.doubted:  # The sample was all gray, and the rest is not.
        shape = (*shape[:2], 3)
        shuffled = engines.run(conversion, work(shape))
    tally = shuffled.tally
    count = tally.examples.total()
    tally.skipped.check(count + tally.skipped.bad, data.max_bad, "images")
    conversion.require_training(tally.examples, tally.skipped)
    types: dict[str, ColumnType] = {"image": "image", "label": "category"} if labelled else {"image": "image"}
    classes = tally.statistics["label"].counts
    roles = {"features": ["image"], "target": "label" if classes is None or len(classes) > 1 else None}
    fields = describe(data.model_copy(update=roles), conversion.source, types, tally.statistics, count)
    return conversion.manifest(
        tally.skipped,
        **fields,
        image_shape=shape,
        split_key=["image"],
        shards=shuffled.write(),
        examples=tally.examples,
    )


def _in_class_folders(conversion: Conversion) -> bool:
    named = [file for file in conversion.files if _named_as_image(file.name)]
    paths = (file.name.split("/") for file in named or conversion.files)
    folders = {parts[0]: len(parts) for parts in paths if len(parts) > 1}
    if folders and {folder.lower() for folder in folders} <= SPLIT_FOLDERS and max(folders.values()) > 2:
        raise BadInput(
            f"{conversion.source}: its folders ({', '.join(folders)}) name splits, not classes. "
            "Point data.source at the one that holds the training classes."
        )
    return bool(folders)


def _named_as_image(name: str) -> bool:
    return PurePosixPath(name.lower()).suffix in SUFFIXES


def _picture(file: SourceFile) -> Picture:
    folder, nested, _ = file.name.partition("/")
    return Picture(file.name, folder if nested else None, file, file.crc32c)


def _read_files(files: Sequence[SourceFile]) -> list[list[Picture]]:
    return [list(map(_picture, files))]


def _unpacked(pair: tuple[SourceFile, Any]) -> Iterator[Picture]:
    for number, (pixels, label) in enumerate(idx.read(*pair), 1):
        content = encoded(Image.fromarray(pixels))
        yield Picture(f"{pair[0].name}, image {number}", label, content, google_crc32c.value(pixels.tobytes()))


def _read_idx(step: int, pair: tuple[SourceFile, Any]) -> Iterator[list[Picture]]:
    pictures = _unpacked(pair)
    return iter(lambda: list(islice(pictures, step)), [])


def _shapes(pictures: list[Picture]) -> Iterator[Shape]:
    for picture in pictures:
        with suppress(BadImage):
            yield measured(picture.content())


def _prepare(data: Data, shape: Shape, labelled: bool, pictures: list[Picture]) -> Rows:
    tally, images, labels, checksums = Tally(), [], [], []
    # A download mostly waits, so several run ahead of the decoding.
    remote = data.sources()[0].startswith("gs://")
    for picture in ordered_map(Picture.fetched, pictures, TRANSFERS) if remote else pictures:
        if labelled and picture.label is None:
            tally.skipped.add(1, [f"{picture.name}: it is in no class folder"], bad=False)
            continue
        try:
            image, found = normalised(picture.content(), shape)
        except BadImage as reason:
            # A README or a list of labels is no damaged image.
            tally.skipped.add(1, [f"{picture.name}: {reason}"], bad=_named_as_image(picture.name))
            continue
        labels.append(picture.label)
        checksums.append(picture.crc32c)
        images.append(image)
        if found[2] > shape[2] and not data.channels:
            tally.doubted.add("image")
    # By content, so that copies of an image share a split, and a renamed or relabelled one stays in its own.
    splits = split_by_hash({"image": pa.array(checksums, pa.int64())}, data.split)
    columns = {
        "image": pa.array(images, pa.binary()),
        "label": pa.array(labels, pa.string()).dictionary_encode(),
    }
    tally.statistics = {name: Statistics.of(values, splits == 0) for name, values in columns.items()}
    return Rows(columns if labelled else {"image": columns["image"]}, splits, tally)
