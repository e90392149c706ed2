"""Images and labels in IDX files, the form in which MNIST and its relatives are published."""

import math
import re
import struct
from collections.abc import Iterator

import numpy as np

from tpuline.components.convert.decoding import explained, open_bytes
from tpuline.components.convert.pixels import MAX_PIXELS
from tpuline.components.convert.sources import SourceFile
from tpuline.job.errors import BadInput

IMAGES = re.compile(r"images([-.])idx3(?=-ubyte(\.gz)?$)")


def pairs(files: list[SourceFile]) -> list[tuple[SourceFile, SourceFile | None]]:
    """Each file of images, with the labels that lie beside it."""
    found = [file for file in files if IMAGES.search(file.name)]
    by_name = {file.name: file for file in files} if found else {}
    return [(file, by_name.get(IMAGES.sub(r"labels\1idx1", file.name))) for file in found]


def read(images: SourceFile, labels: SourceFile | None) -> Iterator[tuple[np.ndarray, str | None]]:
    if labels is None:
        return ((pixels, None) for pixels in _items(images, 3))
    return _labelled(images, labels)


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
            raise OSError("it is no IDX file of bytes")
        for _ in range(count):
            if len(item := stream.read(size)) < size:
                raise OSError("it ends early")
            yield np.frombuffer(item, np.uint8).reshape(shape)
