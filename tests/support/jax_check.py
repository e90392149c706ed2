"""The state that the JAX engine really puts on a device. Call it in a process of JAX's own."""

import tempfile
from contextlib import closing
from pathlib import Path

import keras

from tpuline.trainer.engine import Devices, Sizes, open_engine
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.tuning import start_pretrained


def bytes_on_a_device(bucket, job, manifest, replicas):
    """Of the weights, the optimizer's state and one batch."""
    engine = open_engine(job, Devices(virtual=replicas))
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Reader.for_training(bucket, manifest, Path(cache), job.batch_size, engine.share, None)) as reader,
    ):
        engine.build(job, reader.spec, None, Sizes(job.batch_size, 1))
        start_pretrained(engine, bucket, manifest)
        block = engine.place(reader.training(job.batch_size, 0, 0, None, engine.share).take(1))
    return sum(array.addressable_shards[0].data.nbytes for array in keras.tree.flatten((engine.state, block)))
