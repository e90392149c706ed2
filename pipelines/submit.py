"""Stores a run's record, or reopens it, and hands the run to a backend."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.lock import undisturbed
from tpuline.components.index import note_run
from tpuline.components.perform import as_parameter
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.record import Record, Submission
from tpuline.pipelines.backend import Backend
from tpuline.pipelines.plan import Draft


def new_record(bucket: Bucket, draft: Draft, **fields: Any) -> Record:
    run = f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    record = Record(run=run, name=draft.plan.job.name, plan=draft.digest, **fields)

    def store() -> None:
        draft.store(bucket)
        if bucket.find(layout.record(record.run), Record) != record:
            bucket.save(layout.record(record.run), record, if_generation=0)

    undisturbed(bucket, store)
    with _submitting(bucket, record.run):
        note_run(bucket, record)
    return record


def reopen(bucket: Bucket, run: str, plan: str, redo: bool = False, **fields: object) -> Record:
    """Make a failed run ready for another execution. Its dataset, checkpoints and receipt stay.

    With `redo`, work that had finished is taken up again from its checkpoint.
    """

    def reset(record: Record) -> None:
        for rental in record.receipt.nodes:
            if redo and rental.outcome == "finished":
                rental.outcome, rental.detail = "failed", "It finished, and the run failed on what it left."
        record.superseded += [record.execution] if record.execution else []
        record.status, record.plan, record.steps = "running", plan, {}
        record.execution = record.submission = record.failure = record.ended = record.listing = None
        for name, value in fields.items():
            setattr(record, name, value)

    record = bucket.update(layout.record(run), Record, reset)
    with _submitting(bucket, run):
        note_run(bucket, record, is_new=False)
    return record


def submit(bucket: Bucket, record: Record, on: str, backend: Backend) -> Submission:
    with _submitting(bucket, record.run):
        handle = backend.submit({"bucket": as_parameter(bucket.url), "plan": record.plan, "run": record.run})
    submission = Submission(on=on, handle=handle)
    bucket.update(layout.record(record.run), Record, lambda record: setattr(record, "submission", submission))
    return submission


@contextmanager
def _submitting(bucket: Bucket, run: str) -> Iterator[None]:
    """A run that no pipeline will take up must not read as running."""
    try:
        yield
    except BaseException as error:
        message = str(error) if isinstance(error, Exception) else "The submission was interrupted."
        bucket.update(layout.record(run), Record, lambda record: record.fail("submit", message))
        raise
