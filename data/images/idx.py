"""Reads IDX files, the format of MNIST."""

import math
import re
import struct
from collections.abc import Iterator
from itertools import islice

import google_crc32c
import numpy as np
from PIL import Image

from tpuline.data.decoding import explained, open_bytes
from tpuline.data.images.batch import SourceImage
from tpuline.data.images.labels import LABEL
from tpuline.data.images.pixels import (
    MAX_PIXELS,
    encoded,
)
from tpuline.data.sources import SourceFile
from tpuline.job.errors import BadInput

IDX_IMAGES = re.compile(r"images([-.])idx3(?=-ubyte(\.gz)?$)")

Pair = tuple[SourceFile, SourceFile | None]
"""A file of images, and that of their labels."""


def find_pairs(files: list[SourceFile]) -> list[Pair]:
    """Each file of images, with the labels that lie beside it."""
    found = [file for file in files if IDX_IMAGES.search(file.name)]
    by_name = {(file.split, file.name): file for file in files} if found else {}
    return [(file, by_name.get((file.split, IDX_IMAGES.sub(r"labels\1idx1", file.name)))) for file in found]


def read_batches(size: int, pair: Pair) -> Iterator[list[SourceImage]]:
    pictures = read_images(*pair)
    return iter(lambda: list(islice(pictures, size)), [])


def read_images(images: SourceFile, labels: SourceFile | None) -> Iterator[SourceImage]:
    items = _labelled(images, labels) if labels else ((pixels, "") for pixels in _items(images, 3))
    for number, (pixels, label) in enumerate(items, 1):
        content, checksum = encoded(Image.fromarray(pixels)), google_crc32c.value(pixels.tobytes())
        row = {LABEL: label} if label else {}
        yield SourceImage(f"{images.name}, image {number}", row, content, checksum, images.split)


def _labelled(images: SourceFile, labels: SourceFile) -> Iterator[tuple[np.ndarray, str]]:
    try:
        yield from zip(_items(images, 3), map(str, _items(labels, 1)), strict=True)
    except ValueError:
        raise BadInput(f"{labels.name} does not hold one label for each image of {images.name}. Pair them.") from None


def _items(file: SourceFile, dimensions: int) -> Iterator[np.ndarray]:
    with file.on_disk() as path, explained(file.name), open_bytes(path) as stream:
        magic, count, *shape = struct.unpack(
            f">{dimensions + 1}I", stream.read(4 + 4 * dimensions).ljust(4 + 4 * dimensions)
        )
        if magic != 0x800 + dimensions or not 0 < (size := math.prod(shape)) <= MAX_PIXELS:
            raise OSError("it is not an IDX file of bytes")
        for _ in range(count):
            if len(item := stream.read(size)) < size:
                raise OSError("it ends early")
            yield np.frombuffer(item, np.uint8).reshape(shape)
