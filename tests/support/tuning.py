"""Runs of pretrained models through the real steps. Only the node is left out: a process of JAX's own trains."""

import json

from support.runs import write_job
from support.training import Preempted
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.convert.step import convert
from tpuline.components.evaluate.step import evaluate
from tpuline.components.export.step import export
from tpuline.components.run import Run
from tpuline.data.pretrained.packing import TEXTS, records
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record
from tpuline.trainer.engine import Devices, open_engine
from tpuline.trainer.training import Control, train


def converted(folder, data, model, **train):
    """A new run, in the bucket in `folder`. Paths are relative to that."""
    local_deployment(bucket := FolderBucket(folder / "home"))
    job = write_job(folder, job={"name": "tuned", "data": data, "model": model, "train": train})
    record = new_record(bucket, make_plan(job, force=True))
    convert(run := Run(bucket, record.run, "execution", record.plan))
    return run


def trained(run, preempt_at=None, replicas=1, **place):
    """Call it in the process of JAX. Returns the step that it began at."""

    def preempt():
        raise Preempted

    engine, reports = open_engine(run.plan.job, Devices(virtual=replicas, **place)), []
    try:
        train(
            run.bucket,
            run.id,
            run.plan,
            run.manifest(),
            engine,
            reports.append,
            Control(halt_at=preempt_at, halt=preempt),
        )
    except Preempted:
        assert reports[-1].step == preempt_at
    return reports[-1].first_step


def tuned(on_jax, folder, data, model, **train):
    """The record of a whole run."""
    run = converted(folder, data, model, **train)
    on_jax.submit(trained, run).result()
    export(run)
    evaluate(run)
    return run


def held_out(run):
    """A language model's test examples, as text."""
    rows = records(run.bucket, run.manifest(), "test", run.bucket.root.parent)
    return [text for row in rows for text in json.loads(row[TEXTS][0])]
