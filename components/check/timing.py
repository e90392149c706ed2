"""Times a job's input, and its step on this machine's devices, in the trainer's own code."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import tensorflow as tf

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.verdict import InputCost
from tpuline.job.schema import Job
from tpuline.models.usercode import blame
from tpuline.trainer.blocks import capacity
from tpuline.trainer.code import open_code
from tpuline.trainer.engine import Block, Devices, Engine, Share, Sizes, open_engine
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.tensorflow.engine import TensorFlowEngine
from tpuline.trainer.tuning import start_pretrained

TIMED_SECONDS = 1.0
TIMED_BYTES = 64 * 2**20

Timing = tuple[str, float | None, str]
"""A device, the seconds that a step takes on it, and a note."""


def time_input(bucket: Bucket, manifest: Manifest) -> InputCost | None:
    """By the CPU's own clock, which other work on this machine does not move."""
    with Reader.temporary(bucket, manifest) as reader:
        if not (examples := reader.examples("train")):
            return None
        count = min(examples, TIMED_BYTES // reader.spec.sent_bytes + 1)
        # The first pass fetches the shard and traces the decoder.
        deque(reader.evaluation("train", 1, range(1)), 0)
        own, whole = time.thread_time(), time.process_time()
        deque(reader.evaluation("train", min(count, 256), range(count)), 0)
        own, whole = time.thread_time() - own, time.process_time() - whole
        return InputCost(
            serial=own / count,
            parallel=max(whole - own, 0) / count,
            examples_a_row=examples / manifest.examples["train"],
        )


def time_devices(bucket: Bucket, plan: Plan, manifest: Manifest, cpu_batch: int) -> tuple[int, list[Timing]]:
    """The run's steps, and a timing for each device. The CPU is timed on `cpu_batch` examples, and its time scaled."""
    job, code = plan.job, open_code(bucket, plan)
    with blame(code), Reader.temporary(bucket, manifest, class_weight=job.train.class_weight) as reader:
        steps = job.train.length(reader.steps_per_epoch(job.batch_size))
        is_kept = steps > reader.steps_per_epoch(job.batch_size) and reader.keep_if_it_fits(Share())

        def measure(device: str, engine: Engine, batch: int) -> Timing:
            size = capacity(reader.spec, batch, steps)
            engine.build(job, reader.spec, code, Sizes(batch, steps, size))
            start_pretrained(engine, bucket, manifest)
            feed = reader.training(batch, job.train.seed, augment=job.train.augment)
            computing = _step_seconds(engine, engine.place(feed.take(size)), size)
            started = time.perf_counter()
            feed.take(size)
            reading = 0 if is_kept else (time.perf_counter() - started) / size
            notes = {
                f"timed at a batch of {batch:,}, and scaled": batch < job.batch_size,
                "reading sets the pace": reading > computing,
            }
            note = "; ".join(note for note, holds in notes.items() if holds)
            return device, max(computing, reading) * job.batch_size / batch, note

        timings = []
        for device, kind, open_it in _devices(job):
            parts = job.train.accumulate
            batch, timing = cpu_batch // parts * parts if kind == "CPU" else job.batch_size, None
            with suppress(tf.errors.ResourceExhaustedError):
                timing = measure(device, open_it(), batch) if batch else None
            timings.append(timing or (device, None, "too little memory"))
        return steps, timings


def _devices(job: Job) -> Iterator[tuple[str, str, Callable[[], Engine]]]:
    cpu = f"this machine's CPU ({os.cpu_count()} cores)"
    if job.engine == "jax":
        engine = open_engine(job, Devices())
        name = cpu if engine.device == "CPU" else f"this machine's {engine.device} ({engine.replicas} devices)"
        yield name, engine.device, lambda: engine
        return
    yield cpu, "CPU", partial(open_engine, job, Devices(virtual=1))
    for index, gpu in enumerate(tf.config.list_physical_devices("GPU")):
        name = tf.config.experimental.get_device_details(gpu).get("device_name", "unnamed")
        alone = tf.distribute.MirroredStrategy([f"GPU:{index}"])
        yield f"this machine's GPU {index} ({name})", "GPU", partial(TensorFlowEngine, alone)
    if tpus := tf.config.list_physical_devices("TPU"):
        yield f"this machine's TPU ({len(tpus)} devices)", "TPU", partial(open_engine, job, Devices())


def _step_seconds(engine: Engine, block: Block, batches: int) -> float:
    """The best of some calls, each twice as long as the last until the block is used whole."""
    engine.train(block, 0, 1, 0)
    best, spent, count = float("inf"), 0.0, 1
    while spent < TIMED_SECONDS:
        started = time.perf_counter()
        engine.train(block, 0, count, 0)
        took = time.perf_counter() - started
        best, spent, count = min(best, took / count), spent + took, min(2 * count, batches)
    return best
