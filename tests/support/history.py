"""A job's past runs, left in a bucket by the real steps, with a few small files in place of training."""

import itertools
import time
from datetime import UTC, datetime

from support.runs import days, write_job
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.convert.step import convert
from tpuline.components.evaluate.step import evaluate
from tpuline.components.outcome import run_step
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.documents.record import Record, Submission
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record

JOB = """name: days
data: {kind: timeseries, source: days.csv, target: high}
script: {run: "true"}
"""


class Killed(BaseException):
    pass


class WatchedBucket(FolderBucket):
    """Calls `before` with the number of each change, ahead of the change."""

    def __init__(self, root, before):
        super().__init__(root)
        self.before, self.changes = before, itertools.count()

    def write(self, key, data, if_generation=None):
        if if_generation is None and key != layout.LOCK:
            self.before(next(self.changes))
        super().write(key, data, if_generation)

    def upload(self, file, key):
        self.write(key, file.read_bytes())

    def delete(self, key):
        self.before(next(self.changes))
        super().delete(key)


def dying(root, changes):
    """A bucket that takes so many changes, and then no more: what a process that is killed leaves behind."""

    def before(number):
        if number >= changes:
            raise Killed

    return WatchedBucket(root, before)


def rental(start, hours, hourly_usd=1.0, **fields):
    """A node that billed from `start`, in seconds since 1970, and was given back."""
    end = start + 3600 * hours
    times = {"requested": datetime.fromtimestamp(start, UTC), "released": datetime.fromtimestamp(end, UTC)}
    billing = {"billed_from": start, "billed_until": end, "deadline": end, "hourly_usd": hourly_usd}
    return Rental(
        **{"node": "node", "zone": "us-west4-a", "type": "v5litepod-1", "spot": False} | times | billing | fields
    )


class History:
    def __init__(self, bucket, folder):
        self.bucket, self.folder = bucket, folder
        folder.mkdir(parents=True, exist_ok=True)
        local_deployment(bucket)

    def draft(self, number, *overrides):
        """Each number has data and code of its own."""
        (self.folder / "code.py").write_text(f"NUMBER = {number}")
        return make_plan(write_job(self.folder, days(100 + number), JOB), overrides).hosted(self.bucket.url)

    def start(self, number, *overrides):
        record = new_record(self.bucket, self.draft(number, *overrides))
        run = Run(self.bucket, record.run, "execution", record.plan)
        run.note(execution=run.execution, submission=Submission(on="vertex", handle="job"))
        return run

    def train(self, run):
        """Convert, and leave a checkpoint and a receipt of one dollar."""
        if run_step(convert, run).status == "running":
            node = f"node-{run.id}"
            self.bucket.write(f"{layout.checkpoints(run.id)}/host-0.json", run.id.encode())
            self.bucket.write(layout.startup_log(node, 0), b"started")
            run.note(receipt=Receipt(nodes=[rental(time.time() - 1, 1 / 3600, 3600, node=node)]))
        return run

    def fail(self, number, *overrides):
        run = self.train(self.start(number, *overrides))
        run.update(lambda record: record.fail("train", "It was cancelled."))
        return run.note(ended=now())

    def finish(self, number, *overrides, loss=None):
        """By default, a higher number makes a better model."""
        run = self.train(self.start(number, *overrides))
        if run.record().status == "running":
            output = layout.output(run.id)
            for name in ("model.pt", "variables/variables.data"):
                self.bucket.write(f"{output}/{name}", run.id.encode())
            self.bucket.write(f"{output}/metrics.json", b'{"loss": %f}' % (loss or 1 / number))
            assert run_step(evaluate, run).failure is None
            run.note(status="succeeded")
        return run.note(ended=now())

    def record(self, run):
        return self.bucket.find(layout.record(run), Record)


def files_of(bucket):
    return {entry.key: bucket.read(entry.key) for entry in bucket.entries("") if "lock" not in entry.key}
