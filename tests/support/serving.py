"""Small datasets, made by the real conversion, and untrained models to serve them."""

import csv
import io
from pathlib import Path
from tempfile import mkdtemp

import google_crc32c
import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from support.datasets import Dataset
from tpuline.job import layout
from tpuline.job.documents.manifest import Shard
from tpuline.models.tasks import task_of
from tpuline.serving.saved_model import write_export
from tpuline.trainer.input.reader import Reader


class Servable(Dataset):
    def reader(self, limits=None):
        return Reader(self.bucket, self.manifest, Path(mkdtemp(dir=self.scratch)), limits)

    def model(self, *layers, **last):
        """These layers, and a last one that fits the data."""
        spec = task_of(self.manifest).spec
        keras.utils.set_random_seed(0)
        inputs = keras.Input(spec.input_shape, dtype=spec.input_dtype)
        ending = keras.layers.Dense(**{"units": spec.outputs} | last)
        return keras.Sequential([inputs, *(layers or [keras.layers.Flatten()]), ending])

    def export(self, model):
        folder = Path(mkdtemp(dir=self.scratch))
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
    return Servable(folder, source, kind, **options)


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
