"""Converts data, and reads a dataset back, without TensorFlow."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from tpuline.cloud.folder import FolderBucket
from tpuline.components.convert import dataset
from tpuline.components.convert.examples import read_examples
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.job.manifest import SPLITS

ALL_TRAINING = {"validation": 0, "test": 0}


class Converted:
    def __init__(self, out, source, kind, **options):
        self.bucket = FolderBucket(Path(out))
        source = {split: str(one) for split, one in source.items()} if isinstance(source, dict) else str(source)
        self.manifest = dataset.convert(Data(kind=kind, source=source, **options), self.bucket)
        self.folder = Path(out, layout.dataset(self.manifest.digest))

    def files(self, *splits):
        return [self.folder / shard.path for split in splits or SPLITS for shard in self.manifest.shards[split]]

    def rows(self, *splits):
        """One value a column, and None for a missing one. Text is decoded; an image stays bytes."""
        records = (features for file in self.files(*splits) for features, _ in read_examples(file, str(file)))
        return [{column.name: _value(record, column) for column in self.manifest.columns} for record in records]

    def values(self, name, *splits):
        return [row[name] for row in self.rows(*splits)]


def _value(record, column):
    if column.name not in record:
        return None
    (value,) = record[column.name][1]
    return value.decode() if isinstance(value, bytes) and column.type != "image" else value


def table(rows):
    """A CSV whose classes lie one after the other."""
    return "n,x,label\n" + "".join(f"{n},{n % 17}.25,{'first' if n < rows / 2 else 'second'}\n" for n in range(rows))


def picture(seed, form="PNG", size=(12, 8), mode="RGB"):
    """An encoded image of noise."""
    stream = io.BytesIO()
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(stream, form)
    return stream.getvalue()


def decoded(content):
    return np.asarray(Image.open(io.BytesIO(content))).astype(int)
