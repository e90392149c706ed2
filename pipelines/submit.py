"""Starting, resuming and ending a run, on any backend."""

import secrets

from tpuline.cloud.bucket import Bucket, in_parallel
from tpuline.components.perform import as_parameter
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.errors import BadInput, suggest
from tpuline.job.record import Record, Submission
from tpuline.job.site import Site
from tpuline.pipelines.backend import Backend
from tpuline.pipelines.local import LocalBackend
from tpuline.pipelines.plan import Draft


def open_backend(on: str, site: Site, host: str | None = None) -> Backend:
    if on == "vertex":
        from tpuline.pipelines.vertex import VertexBackend

        return VertexBackend(site)
    if on == "kfp":
        from tpuline.pipelines.kubeflow import KubeflowBackend

        return KubeflowBackend(site, host)
    return LocalBackend()


def is_live(record: Record, site: Site) -> bool:
    """Whether the run's pipeline is going. A record alone cannot tell: a killed pipeline leaves it open."""
    if record.ended:
        return False
    if record.submission is None:  # A schedule started it.
        return record.status == "running"
    return open_backend(record.submission.on, site).running(record.submission.handle)


def as_it_stands(record: Record) -> Record:
    """The record, read as failed if its pipeline ran on this machine and was killed."""
    submission = record.submission
    if not record.ended and submission and submission.on == "local" and LocalBackend().died(submission.handle):
        record.fail_if_unfinished()
    return record


def new_record(bucket: Bucket, draft: Draft) -> Record:
    draft.store(bucket)
    record = Record(run=f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}", name=draft.plan.job.name, plan=draft.digest)
    bucket.save(layout.record(record.run), record, if_generation=0)
    return record


def reopen(bucket: Bucket, run: str, plan: str) -> Record:
    """Make a failed run ready for another execution. Its dataset, checkpoints and receipt stay."""

    def reset(record: Record) -> None:
        record.superseded += [record.execution] if record.execution else []
        record.status, record.plan, record.steps = "running", plan, {}
        record.execution = record.submission = record.failure = record.ended = record.listing = None

    return bucket.update(layout.record(run), Record, reset)


def submit(bucket: Bucket, record: Record, on: str, backend: Backend) -> Submission:
    key = layout.record(record.run)
    try:
        handle = backend.submit({"bucket": as_parameter(bucket.url), "plan": record.plan, "run": record.run})
    except BaseException as error:
        message = str(error) or "The submission was interrupted."
        bucket.update(key, Record, lambda record: record.fail("submit", message))
        raise
    submission = Submission(on=on, handle=handle)
    bucket.update(key, Record, lambda record: setattr(record, "submission", submission))
    return submission


def read_records(bucket: Bucket) -> list[Record]:
    """Every run, the newest first."""
    found: list[Record | None] = []
    in_parallel(lambda run: found.append(bucket.find(layout.record(run), Record)), bucket.folders(layout.RUNS))
    return sorted(filter(None, found), key=lambda record: record.started, reverse=True)


def find_record(bucket: Bucket, run: str | None) -> Record:
    """The run with this id; else the newest of the job with this name, or of all."""
    if run and (record := bucket.find(layout.record(layout.slug(run)), Record)):
        return record
    records = read_records(bucket)
    if not records:
        raise BadInput(f"{bucket.url} holds no runs. Start one with `tpuline run`, or give --stack.")
    for record in records:
        if run in (None, record.name):
            return record
    raise BadInput(f"{bucket.url} holds no run '{run}'. {suggest(str(run), [record.run for record in records])}")
