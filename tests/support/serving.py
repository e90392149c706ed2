"""Small datasets, made by the real conversion, and untrained models to serve them."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import google_crc32c
import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from tpuline.cloud.bucket import Bucket
from tpuline.cloud.folder import FolderBucket
from tpuline.components.convert.dataset import convert
from tpuline.components.export.saved_model import write_export
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.job.manifest import Manifest, Shard
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.spec import describe


@dataclass
class Dataset:
    folder: Path
    data: Data
    bucket: Bucket
    manifest: Manifest

    def reader(self, limits=None):
        return Reader(self.bucket, self.manifest, Path(mkdtemp(dir=self.folder)), limits)

    def model(self, *layers, **last):
        """These layers, and a last one that fits the data."""
        spec = describe(self.manifest)
        keras.utils.set_random_seed(0)
        inputs = keras.Input(spec.input_shape, dtype=spec.input_dtype)
        ending = keras.layers.Dense(**{"units": spec.outputs} | last)
        return keras.Sequential([inputs, *(layers or [keras.layers.Flatten()]), ending])

    def export(self, model):
        folder = Path(mkdtemp(dir=self.folder))
        write_export(model, self.manifest, folder, self.data)
        return folder

    def in_shards_of(self, size):
        """As a far larger source would have come out."""
        prefix = layout.dataset(self.manifest.digest)
        for split, shards in self.manifest.shards.items():
            files = [self.bucket.locate(f"{prefix}/{shard.path}") for shard in shards]
            self.manifest.shards[split] = []
            for number, records in enumerate(tf.data.TFRecordDataset(files).batch(size) if files else []):
                path = f"{split}-small-{number}"
                content = write_records(Path(self.bucket.locate(f"{prefix}/{path}")), records.numpy()).read_bytes()
                shard = Shard(path=path, examples=len(records), bytes=len(content), crc32c=google_crc32c.value(content))
                self.manifest.shards[split].append(shard)
        return self


def converted(folder, kind, source, **options):
    data, bucket = Data(kind=kind, source=str(source), **options), FolderBucket(folder / "bucket")
    return Dataset(folder, data, bucket, convert(data, bucket))


def write_csv(file, columns):
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([columns, *zip(*columns.values(), strict=True)])
    return file


def from_rows(folder, kind, columns, **options):
    return converted(folder, kind, write_csv(folder / "rows.csv", columns), **options)


def from_text(folder, text, **options):
    (folder / "text.txt").write_text(text, "utf-8")
    return converted(folder, "text", folder / "text.txt", **options)


def from_images(folder, count=30, **options):
    """Dark and light noise, 12 by 10, in two class folders."""
    random = np.random.default_rng(0)
    for name, low in ("dark", 0), ("light", 128):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(low, low + 128, (12, 10, 3), np.uint8)
            (folder / "images" / name / f"{number}.png").write_bytes(encoded(pixels))
    return converted(folder, "images", folder / "images", **options)


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def write_records(file, records, compression=""):
    with tf.io.TFRecordWriter(str(file), compression) as writer:
        for record in records:
            writer.write(record)
    return file


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


def days(count):
    return (np.datetime64("2020-01-01") + np.arange(count)).astype(str).tolist()
