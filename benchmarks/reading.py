"""The input pipeline against the way in which tutorials read TFRecords. docs/benchmarks.md has the method."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.convert import write_table
from benchmarks.figures import report
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.dataset import convert
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.models.lean import import_keras


def best_rate(read):
    """Examples a second."""

    def rate():
        started = time.perf_counter()
        return read() / (time.perf_counter() - started)

    return max(rate() for _ in range(3))


def our_epoch(bucket, manifest, batch_size):
    from tpuline.trainer.blocks import capacity
    from tpuline.trainer.input.reader import Reader

    with Reader.temporary(bucket, manifest) as reader:
        feed, steps = reader.training(batch_size, 0), reader.steps_per_epoch(batch_size)
        block = capacity(reader.spec, batch_size, steps)
        return sum(len(feed.take(block)[0]) for _ in range(steps // block)) * batch_size


def usual_epoch(bucket, manifest, batch_size, examples, parallel):
    import tensorflow as tf

    types = {"float": tf.float32, "integer": tf.int64, "category": tf.string}
    columns = [manifest.column(name) for name in (*manifest.features, manifest.target)]
    features = {
        column.name: tf.io.FixedLenSequenceFeature([], types[column.type], allow_missing=True)
        if column.missing
        else tf.io.FixedLenFeature([], types[column.type])
        for column in columns
    }

    def parse(record):
        row = tf.io.parse_single_example(record, features)
        for column in columns:
            if column.missing:
                row[column.name] = tf.concat([row[column.name], tf.zeros([1], types[column.type])], 0)[0]
        return row

    files = [bucket.locate(f"{layout.dataset(manifest.digest)}/{shard.path}") for shard in manifest.shards["train"]]
    rows = tf.data.TFRecordDataset(files).take(examples).map(parse, tf.data.AUTOTUNE if parallel else None)
    return sum(len(batch[manifest.target]) for batch in rows.batch(batch_size).prefetch(tf.data.AUTOTUNE))


def table(folder, rows):
    bucket, source = FolderBucket(folder / "bucket"), write_table(folder / "table.csv", rows)
    manifest = convert(Data(kind="table", source=str(source), target="text_0"), bucket)
    ours = best_rate(lambda: our_epoch(bucket, manifest, 1024))
    report(f"Reading a table of {rows:,} rows", ours, "rows a second")
    for name, parallel, target in ("a map", False, 5), ("a parallel map", True, None):
        peer = best_rate(lambda parallel=parallel: usual_epoch(bucket, manifest, 1024, rows // 5, parallel))
        report(f"  parse_single_example in {name}", peer, "rows a second")
        report(f"  tpuline against {name}", ours / peer, "times", at_least=target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    import_keras()
    with tempfile.TemporaryDirectory() as folder:
        table(Path(folder), options.rows)


if __name__ == "__main__":
    main()
