"""Cuts three of scikit-image's photos into squares, and lists them in a table of labels."""

from itertools import product
from pathlib import Path

from PIL import Image

from tpuline.examples.packages import package_folder

SIDE = 64
FOLDS = ("train",) * 5 + ("validation", "test", "test")
"""By the row of squares."""


def prepare(folder: Path) -> None:
    (folder / "photos").mkdir()
    lines = ["file,surface,fold\n"]
    for surface in "brick", "grass", "gravel":
        with Image.open(package_folder("scikit-image", "skimage") / "data" / f"{surface}.png") as photo:
            for row, column in product(range(len(FOLDS)), repeat=2):
                square = photo.crop((column * SIDE, row * SIDE, (column + 1) * SIDE, (row + 1) * SIDE))
                square.save(folder / "photos" / (name := f"{len(lines):03}.jpg"))
                lines.append(f"{name},{surface},{FOLDS[row]}\n")
    (folder / "labels.csv").write_text("".join(lines))
