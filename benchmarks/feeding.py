"""Images into a trivial model, beside a tuned tf.data pipeline; and what more data costs a host.

docs/benchmarks.md has the method.
"""

import argparse
import os
import resource
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.convert import PHOTOS, write_table
from benchmarks.figures import report
from benchmarks.processes import apart
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.dataset import convert
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.job.documents.plan import Plan
from tpuline.job.schema import Job

BATCH = 64
DECODED, PEER, KEPT, CACHED = 0, 2, 3, 5
"""Places in a round's figures. After each of tpuline's rates comes that for a core."""
TPU_IMAGES_A_SECOND = 4240
"""Google's figure for ResNet-50 on a v5litepod-4."""
TRIVIAL = """
import keras

def build(spec):
    layers = [keras.layers.AveragePooling2D(224), keras.layers.Flatten(), keras.layers.Dense(spec.outputs)]
    model = keras.Sequential(layers)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
"""


def ours(bucket, data, manifest, code, flip, kept, steps):
    """Images a second, and for each second of a core. The first epoch is in both."""
    from tpuline.models.tasks import task_of
    from tpuline.trainer.blocks import BLOCKS_AHEAD, capacity
    from tpuline.trainer.engine import Devices, open_engine
    from tpuline.trainer.input import reader
    from tpuline.trainer.training import train

    reader.KEPT_SHARE = 0.4 if kept else 0
    settings = {"steps": steps, "batch_size": BATCH, "augment": {"flip": True} if flip else None}
    job = Job.model_validate({"name": "b", "data": data, "model": {"build": "model.py:build"}, "train": settings})
    clock = []

    def note(progress):
        if progress.phase == "training":
            clock.append(time.process_time())

    plan, engine = Plan(job=job, tpuline="", code=code), open_engine(job, Devices(virtual=1))
    done = train(bucket, str(time.time()), plan, manifest, engine, note)
    # Some blocks are decoded before the clock starts, so their images do not count.
    count = (steps - (1 + BLOCKS_AHEAD) * capacity(task_of(manifest).spec, BATCH, steps)) * BATCH
    return count / done.train_seconds, count / (clock[-1] - clock[0])


def peer(bucket, manifest, flip, cached, steps):
    """The better of plain and compiled `fit`."""
    import keras
    import tensorflow as tf

    names = (manifest.features[0], manifest.target)
    classes = tf.constant(manifest.column(manifest.target).vocabulary)

    def parse(record):
        row = tf.io.parse_single_example(record, dict.fromkeys(names, tf.io.FixedLenFeature([], tf.string)))
        image = tf.ensure_shape(tf.io.decode_jpeg(row[names[0]], 3), (224, 224, 3))
        return image, tf.argmax(classes == row[names[1]])

    def changed(image, label):
        return tf.image.random_flip_left_right(image) if flip else image, label

    def rate(jit_compile):
        files = [bucket.locate(f"{layout.dataset(manifest.digest)}/{shard.path}") for shard in manifest.shards["train"]]
        rows = tf.data.TFRecordDataset(files)
        if cached:
            rows = rows.map(parse, tf.data.AUTOTUNE).cache().shuffle(1024).repeat()
            rows = rows.map(changed, tf.data.AUTOTUNE) if flip else rows
        else:
            rows = rows.shuffle(1024).repeat().map(lambda record: changed(*parse(record)), tf.data.AUTOTUNE)
        batches = rows.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)
        layers = [keras.layers.Rescaling(1 / 255), keras.layers.AveragePooling2D(224), keras.layers.Flatten()]
        model = keras.Sequential([keras.Input((224, 224, 3), dtype="uint8"), *layers, keras.layers.Dense(len(classes))])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("sgd", loss, jit_compile=jit_compile, steps_per_execution=4)
        model.fit(batches, steps_per_epoch=4, verbose=0, shuffle=False)
        started = time.perf_counter()
        model.fit(batches, steps_per_epoch=steps, verbose=0, shuffle=False)
        return steps * BATCH / (time.perf_counter() - started)

    return max(rate(False), rate(True))


def images(folder, copies, epochs):
    for photo in PHOTOS.glob("*/*.jpg"):
        (kind := folder / "photos" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            # A copy must differ, or one decoded image would stand for all.
            Image.open(photo).rotate(copy / 10).save(kind / f"{copy}-{photo.name}", quality=90)
    bucket = FolderBucket(folder / "bucket")
    data = Data(kind="images", source=str(folder / "photos"), size=(224, 224), split={"validation": 0, "test": 0})
    manifest, steps = convert(data, bucket), 72 * copies * epochs // BATCH // 4 * 4
    (folder / "code").mkdir()
    (folder / "code" / "model.py").write_text(TRIVIAL)
    (code := bundle.pack_code({"model.py": folder / "code" / "model.py"})).store(bucket)
    with apart("tensorflow") as run:

        def a_round(flip):
            own, theirs = (
                partial(run, ours, bucket, data, manifest, code.name, flip),
                partial(run, peer, bucket, manifest, flip),
            )
            return [*own(False, steps), theirs(False, steps), *own(True, steps), theirs(True, steps)]

        for flip in False, True:
            name = "Images, flipped" if flip else "Images"
            # The machine's speed drifts, so each ratio is of two neighbouring runs, and the median of five counts.
            rounds = np.array([a_round(flip) for _ in range(5)])
            report(f"{name}: tuned tf.data into fit", np.median(rounds[:, PEER]), "a second")
            for how, target, place in ("decoded each time", 1 if flip else 0.9, DECODED), ("kept decoded", 2, KEPT):
                rates, each_core = rounds[:, place], rounds[:, place + 1]
                report(f"  tpuline, {how}", np.median(rates), "a second")
                report("    against the peer", np.median(rates / rounds[:, PEER]), "times", at_least=target)
                report(f"    cores for {TPU_IMAGES_A_SECOND:,} a second", TPU_IMAGES_A_SECOND / np.median(each_core))
            report("    against the peer with a cache", np.median(rounds[:, KEPT] / rounds[:, CACHED]), "times")


def read(bucket, manifest, host, hosts, rows):
    """The peak memory of a process that reads so many rows, and the bytes that it fetched."""
    from tpuline.trainer.engine import Share
    from tpuline.trainer.input.reader import Reader

    share = Share(host, hosts, lanes=True)
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Reader.for_training(bucket, manifest, Path(cache), 1024, share)) as reader,
    ):
        feed = reader.training(1024, 0, share=share)
        for _ in range(rows // 2**16):
            feed.take(64)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, sum(reader.cache.sizes.values())


def repeated(bucket, manifest, times):
    """The same shards under more names."""
    folder, more = bucket.root / layout.dataset(manifest.digest), manifest.model_copy(deep=True)
    more.shards["train"], more.examples["train"] = [], manifest.examples["train"] * times
    for shard in manifest.shards["train"]:
        for copy in range(times):
            os.link(folder / shard.path, folder / (path := f"{shard.path}-{times}-{copy}"))
            more.shards["train"].append(shard.model_copy(update={"path": path}))
    return more


def growth(folder, rows):
    bucket = FolderBucket(folder / "bucket")
    manifest = convert(Data(kind="table", source=str(write_table(folder / "table.csv", rows)), target="text_0"), bucket)

    def alone(*arguments):
        with apart("tensorflow") as run:
            return run(read, bucket, *arguments)

    # Memory grows until the pool that trains and the one that is read are both full. Both sizes are past that.
    small, large = (alone(repeated(bucket, manifest, times), 0, 1, 8 * rows)[0] for times in (16, 160))
    report(f"A host's memory, reading from {16 * manifest.examples['train']:,} rows", small, "GB")
    report("  from ten times as many", large / small, "times", at_most=1.1)
    whole = sum(shard.bytes for shard in manifest.shards["train"])
    for host in 0, 1:
        report(f"Host {host} of two fetches", alone(manifest, host, 2, rows)[1] / whole, "of the bytes", at_most=0.65)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=12, help="of each photo")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.copies and PHOTOS.exists():
            images(Path(folder), options.copies, options.epochs)
        if options.rows:
            growth(Path(folder), options.rows)


if __name__ == "__main__":
    main()
