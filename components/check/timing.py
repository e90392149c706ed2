"""Times a job's step on each of this machine's devices, in the trainer's own loop. It runs as a child process."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import tensorflow as tf

from tpuline.cloud.bucket import Bucket
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan
from tpuline.trainer.blocks import capacity
from tpuline.trainer.code import open_code
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.loop import Loop
from tpuline.trainer.model import build_model
from tpuline.trainer.strategy import mirrored_strategy, tpu_strategy
from tpuline.trainer.usercode import blame

TIMED_SECONDS = 1.0

Timing = tuple[str, float | None, str]
"""A device, the seconds that a step takes on it, and a note."""


def time_devices(bucket: Bucket, plan: Plan, manifest: Manifest, cpu_batch: int) -> tuple[int, list[Timing]]:
    """The run's steps, and a timing for each device. The CPU is timed on `cpu_batch` examples, and its time scaled."""
    job, code = plan.job, open_code(bucket, plan)
    with tempfile.TemporaryDirectory() as cache, blame(code):
        reader = Reader(bucket, manifest, Path(cache))
        steps = job.train.steps or reader.steps_per_epoch(job.batch_size) * (job.train.epochs or 1)

        def measure(device: str, strategy: tf.distribute.Strategy, batch: int) -> Timing:
            size = capacity(reader.spec, batch, steps)
            with strategy.scope():
                loop = Loop(build_model(job, reader.spec, code, steps), strategy, reader.spec, batch, capacity=size)
            block = [tf.constant(array) for array in reader.training(batch, job.train.seed).take(size)]
            step = _step_seconds(loop, block) * job.batch_size / batch
            note = f"timed at a batch of {batch:,}, and scaled" if batch < job.batch_size else ""
            return device, step, note

        timings = []
        for device, kind, open_strategy in _devices():
            batch, timing = cpu_batch if kind == "CPU" else job.batch_size, None
            with suppress(tf.errors.ResourceExhaustedError):
                timing = measure(device, open_strategy(), batch) if batch else None
            timings.append(timing or (device, None, "too little memory"))
        return steps, timings


def _devices() -> Iterator[tuple[str, str, Callable[[], tf.distribute.Strategy]]]:
    yield f"this machine's CPU ({os.cpu_count()} cores)", "CPU", partial(mirrored_strategy, 1)
    for index, gpu in enumerate(tf.config.list_physical_devices("GPU")):
        name = tf.config.experimental.get_device_details(gpu).get("device_name", "unnamed")
        yield f"this machine's GPU {index} ({name})", "GPU", partial(tf.distribute.MirroredStrategy, [f"GPU:{index}"])
    if tpus := tf.config.list_physical_devices("TPU"):
        yield f"this machine's TPU ({len(tpus)} devices)", "TPU", tpu_strategy


def _step_seconds(loop: Loop, block: list[tf.Tensor]) -> float:
    """The best of some calls, each twice as long as the last until the block is used whole."""
    loop.train(block, 0, 1, 0)
    best, spent, count = float("inf"), 0.0, 1
    while spent < TIMED_SECONDS:
        started = time.perf_counter()
        loop.train(block, 0, count, 0)
        took = time.perf_counter() - started
        best, spent, count = min(best, took / count), spent + took, min(2 * count, loop.capacity)
    return best
