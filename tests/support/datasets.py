"""Converts data, and reads a dataset back, without TensorFlow."""

import io

import numpy as np
from PIL import Image

from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.data.prediction.inputs import whole_rows
from tpuline.data.tfrecord.examples import read_examples
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.job.documents.manifest import REST, SPLITS

ALL_TRAINING = {"validation": 0, "test": 0}


class Dataset:
    """Converted into a bucket in `scratch`. `support.training` and `support.serving` add what needs TensorFlow."""

    def __init__(self, scratch, source, kind, **options):
        self.scratch, self.bucket = scratch, FolderBucket(scratch / "bucket")
        source = {split: str(one) for split, one in source.items()} if isinstance(source, dict) else str(source)
        self.data = Data(kind=kind, source=source, **options)
        self.manifest = dataset.convert(self.data, self.bucket)
        self.folder = self.bucket.root / layout.dataset(self.manifest.digest)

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
    if column.precise:
        return record[column.name][1][0] + record[column.name + REST][1][0]
    if column.length > 1:
        return record[column.name][1]
    (value,) = record[column.name][1]
    return value.decode() if isinstance(value, bytes) and column.type != "image" else value


def read_rows(file, manifest, data=None):
    """What an export would be given of a file, with None for a missing value."""
    rows, _ = whole_rows(file, manifest, data)
    return {
        name: np.where((each != each) | (each.astype(object) == ""), None, each).tolist() for name, each in rows.items()
    }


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


def csv_of(**columns):
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


def warned(manifest, name):
    """All that the warnings say of this column."""
    return " ".join(str(warning) for warning in manifest.warnings if f"'{name}'" in warning.where)
