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

from support import store_code
from support.datasets import Dataset
from tpuline.job import layout
from tpuline.job.documents.node import Curves, Progress
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.trials import Trials
from tpuline.job.schema import Job
from tpuline.models.build import build_model
from tpuline.models.lean import import_keras
from tpuline.models.preprocessing.preprocess import scaled
from tpuline.models.tasks import task_of
from tpuline.models.weights import FORMAT_KEY
from tpuline.trainer.code import open_code
from tpuline.trainer.engine import Devices, NodeFault, open_engine
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.tensorflow.engine import TensorFlowEngine
from tpuline.trainer.tensorflow.strategy import tpu_strategy
from tpuline.trainer.training import Control
from tpuline.trainer.work import work_of


class Preempted(BaseException):
    """Ends an attempt as a lost node does: with no last checkpoint."""


@dataclass
class Attempt:
    run: str
    reports: list[Progress]
    weights: list[np.ndarray] | None = None
    curves: Curves | None = None
    trials: Trials | None = None

    @property
    def progress(self):
        return self.reports[-1]

    def same_as(self, other):
        """Bit for bit, in weights and in every loss."""
        mine, theirs = ([array.tobytes() for array in attempt.weights] for attempt in (self, other))
        return mine == theirs and self.curves == other.curves and self.trials == other.trials


class Trainable(Dataset):
    """Converted once, to train many models on."""

    def plan(self, model, files=None, sweep=None, **train):
        """`model` is a job's section of that name, or the text of a model.py."""
        code = None
        if isinstance(model, str):
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            for name, content in ({"model.py": textwrap.dedent(model)} | (files or {})).items():
                (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            model, code = {"build": "model.py:build"}, store_code(self.bucket, folder)
        job = Job.model_validate({"name": "test", "data": self.data, "model": model, "train": train, "sweep": sweep})
        return Plan(job=job, tpuline="", code=code)

    def train(self, plan, run=None, replicas=1, preempt_at=None, stop_after=None, engine=None, **place):
        attempt = Attempt(run or uuid.uuid4().hex, [])

        def preempt():
            raise Preempted

        def report(progress):
            attempt.reports.append(progress)
            if stop_after and progress.step >= stop_after:
                control.stop.set()

        control = Control(halt_at=preempt_at, halt=preempt)
        with suppress(Preempted):
            engine = engine or open_engine(plan.job, Devices(virtual=replicas, **place))
            work_of(plan.job)(self.bucket, attempt.run, plan, self.manifest, engine, report, control)
        if attempt.progress.phase == "finished" and not engine.share.host:
            attempt.trials = self.bucket.find(layout.trials(attempt.run), Trials)
            best = layout.trial(attempt.run, attempt.trials.best.number) if attempt.trials else attempt.run
            attempt.weights = arrays_in(self.bucket.root / layout.weights(best))
            attempt.curves = self.bucket.load(layout.curves(best), Curves)
        return attempt

    def model(self, plan, weights=None):
        model = build_model(plan.job, task_of(self.manifest).spec, open_code(self.bucket, plan))
        if weights:
            model.set_weights(weights)
        return model

    def examples(self, split):
        """Every input and target of a split, as the model sees them."""
        reader = Reader(self.bucket, self.manifest, self.scratch / "cache")
        x, y, weight = map(np.concatenate, zip(*reader.evaluation(split, 64), strict=True))
        return np.asarray(scaled(x[weight > 0])), y[weight > 0]

    def newest_checkpoint(self, run):
        return max((self.bucket.root / layout.checkpoints(run)).iterdir())


def arrays_in(file):
    with np.load(file) as archive:
        return [archive[path] for path in archive.files if path != FORMAT_KEY]


def numbers(folder, rows=200, **data):
    """A table whose y is nearly a linear function of a, b and c."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    y = x @ [1, -2, 0.5] + random.normal(0, 0.3, rows)
    np.savetxt(folder / "numbers.csv", np.column_stack([x, y]), "%.5f", ",", header="a,b,c,y", comments="")
    return Trainable(folder, kind="table", source=folder / "numbers.csv", target="y", **data)


def new_process(engine="tensorflow"):
    """For virtual devices and clusters, which TensorFlow takes only before its first operation."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_keras, [engine])


def across_hosts(hosts, dataset, plan):
    """Connects as a slice's coordinator does, and then trains on the last host's CPU, for want of its TPU."""
    with pytest.raises(NodeFault) as fault:
        tpu_strategy(8, hosts)
    devices = [device.name for device in tf.config.list_logical_devices()]
    remote = tf.distribute.OneDeviceStrategy(f"/job:worker/task:{len(hosts) - 1}/device:CPU:0")
    return str(fault.value), devices, dataset.train(plan, engine=TensorFlowEngine(remote))
