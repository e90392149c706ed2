"""The trainer on real converted data, called as a node's worker calls it."""

import multiprocessing
import tempfile
import textwrap
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import store_bundle
from tpuline.cloud import bundle
from tpuline.cloud.folder import FolderBucket
from tpuline.components.convert.dataset import convert
from tpuline.job import layout
from tpuline.job.data import Data
from tpuline.job.node import Curves, Progress
from tpuline.job.plan import Plan
from tpuline.job.schema import Job
from tpuline.trainer.checkpoints import Checkpoints
from tpuline.trainer.code import open_code
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.lean import import_keras
from tpuline.trainer.model import build_model, read_arrays
from tpuline.trainer.spec import describe
from tpuline.trainer.strategy import NodeFault, mirrored_strategy, tpu_strategy
from tpuline.trainer.training import Control, train


class Preempted(BaseException):
    """Ends an attempt as a lost node does: with no last checkpoint."""


@dataclass
class Attempt:
    run: str
    reports: list[Progress]
    weights: list[np.ndarray] | None = None
    curves: Curves | None = None

    @property
    def progress(self):
        return self.reports[-1]

    def same_as(self, other):
        """Bit for bit, in weights and in every loss."""
        mine, theirs = ([array.tobytes() for array in attempt.weights] for attempt in (self, other))
        return mine == theirs and self.curves == other.curves


class Dataset:
    """Converted once, to train many models on."""

    def __init__(self, folder, **data):
        self.folder, self.bucket = folder, FolderBucket(folder / "bucket")
        self.data = Data.model_validate(data | {"source": str(data["source"])})
        self.manifest = convert(self.data, self.bucket)

    def plan(self, model, files=None, **train):
        """`model` is a job's section of that name, or the text of a model.py."""
        code = None
        if isinstance(model, str):
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            for name, content in ({"model.py": textwrap.dedent(model)} | (files or {})).items():
                (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            model, code = {"build": "model.py:build"}, store_bundle(self.bucket, bundle.pack_code(folder, []))
        job = Job.model_validate({"name": "test", "data": self.data, "model": model, "train": train})
        return Plan(job=job, tpuline="", code=code)

    def train(self, plan, run=None, replicas=1, preempt_at=None, stop_after=None, strategy=None):
        attempt = Attempt(run or uuid.uuid4().hex, [])

        def preempt():
            raise Preempted

        def report(progress):
            attempt.reports.append(progress)
            if stop_after and progress.step >= stop_after:
                control.stop.set()

        control = Control(halt_at=preempt_at, halt=preempt)
        with suppress(Preempted):
            strategy = strategy or mirrored_strategy(replicas)
            train(self.bucket, attempt.run, plan, self.manifest, strategy, report, control)
        if attempt.progress.phase == "finished":
            attempt.weights = read_arrays(self.bucket.root / layout.weights(attempt.run))
            attempt.curves = self.bucket.load(layout.curves(attempt.run), Curves)
        return attempt

    def model(self, plan, weights=None):
        model = build_model(plan.job, describe(self.manifest), open_code(self.bucket, plan))
        if weights:
            model.set_weights(weights)
        return model

    def examples(self, split):
        """Every input and target of a split, as the model sees them."""
        batches = Reader(self.bucket, self.manifest, self.folder / "cache").evaluation(split, 64)
        x, y, weight = map(np.concatenate, zip(*batches, strict=True))
        return x[weight > 0], y[weight > 0]

    def checkpoints(self, run):
        return Checkpoints(self.bucket, run, self.manifest.digest)


def numbers(folder, rows=200, **data):
    """A table whose y is nearly a linear function of a, b and c."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    y = x @ [1, -2, 0.5] + random.normal(0, 0.3, rows)
    np.savetxt(folder / "numbers.csv", np.column_stack([x, y]), "%.5f", ",", header="a,b,c,y", comments="")
    return Dataset(folder, kind="table", source=folder / "numbers.csv", target="y", **data)


def new_process():
    """For virtual devices and clusters, which TensorFlow takes only before its first operation."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_keras)


def across_hosts(hosts, dataset, plan):
    """Connects as a slice's coordinator does, and then trains on the last host's CPU, for want of its TPU."""
    with pytest.raises(NodeFault) as fault:
        tpu_strategy(8, hosts)
    devices = [device.name for device in tf.config.list_logical_devices()]
    remote = tf.distribute.OneDeviceStrategy(f"/job:worker/task:{len(hosts) - 1}/device:CPU:0")
    return str(fault.value), devices, dataset.train(plan, strategy=remote)
