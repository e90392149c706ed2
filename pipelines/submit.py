"""Starting, scheduling, resuming and finding a run, on any backend."""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.lock import undisturbed
from tpuline.components.billing import STOP_SECONDS
from tpuline.components.index import RunIndex, note_run
from tpuline.components.perform import as_parameter
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import CANCELLED, Record, Submission
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.pipelines.plan import Draft
from tpuline.serving.registry.versions import existing_registry

CANCEL_POLL_SECONDS = 0.5
CANCEL_MARGIN_SECONDS = 30


class Backend(Protocol):
    """A place that runs the pipeline."""

    def submit(self, parameters: dict[str, str]) -> str:
        """Start the pipeline, and return a handle that any later process can use."""

    def running(self, handle: str) -> bool: ...

    def ending(self, handle: str) -> str | None:
        """None unless the pipeline has surely ended; then CANCELLED, the backend's own errors, or "" for none."""

    def cancel(self, handle: str) -> None:
        """Ask the pipeline to stop. A step may be killed with no signal, and the exit handler may never run."""


def open_backend(on: str, deployment: Deployment, host: str | None = None, namespace: str | None = None) -> Backend:
    if on == "vertex":
        from tpuline.pipelines.vertex import VertexBackend

        return VertexBackend(deployment)
    if on == "kfp":
        from tpuline.pipelines.kubeflow import KubeflowBackend

        return KubeflowBackend(deployment, host, namespace)
    raise TpulineError(f"A newer tpuline started this run, on '{on}'. Upgrade tpuline.")


def request_cancel(bucket: Bucket, record: Record, backend: Callable[[str], Backend]) -> None:
    """Steps see it in the record. The backend may kill them, so it is told once the node has saved its work."""
    key = layout.record(record.run)
    record = bucket.update(key, Record, lambda record: record.fail_if_unfinished(CANCELLED))
    submission, patience = record.submission, time.monotonic() + STOP_SECONDS + CANCEL_MARGIN_SECONDS
    with suppress(TpulineError):
        while _holds_node(record) and time.monotonic() < patience:
            if submission and backend(submission.on).ending(submission.handle) is not None:
                return
            time.sleep(CANCEL_POLL_SECONDS)
            record = bucket.load(key, Record)
    if submission:
        backend(submission.on).cancel(submission.handle)


def _holds_node(record: Record) -> bool:
    return any(each.ready and not each.released and each.deadline > time.time() for each in record.receipt.nodes)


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


def find_record(bucket: Bucket, run: str | None) -> Record:
    """The run with this id; else the newest of the job with this name, or of all; or the maker of NAME:VERSION."""
    if run and (record := bucket.find(layout.record(layout.slug(run)), Record)):
        return record
    index, named = RunIndex(bucket), re.fullmatch(r"(.+)[:@]v?(\d{1,9})", str(run))
    if named and not bucket.exists(layout.job_runs(str(run))):
        version = existing_registry(bucket, named[1]).version(int(named[2]))
        if record := bucket.find(layout.record(version.run), Record):
            return record
        place = (
            f"It is a copy of {version.origin}: ask that stack."
            if version.origin
            else "`tpuline models` has its lineage."
        )
        raise BadInput(f"{bucket.url} does not hold the run that made {run}. {place}")
    if record := index.newest(run):
        return record
    if not (records := index.every_record):
        raise BadInput(f"{bucket.url} holds no runs. Start one with `tpuline run`, or give --stack.")
    known = dict.fromkeys([*(record.name for record in records), *(record.run for record in records)])
    raise BadInput(f"{bucket.url} holds no run '{run}'. {suggest(str(run), known)}")


def recurring_draft(job_file: Path | str, draft: Draft, deployment: Deployment) -> Draft:
    """What a job needs in order to run again and again with nobody there."""
    tpu = draft.plan.job.tpu
    if tpu.node and tpu.after == "delete":
        raise BadInput(
            f"{job_file}: the first scheduled run would delete node '{tpu.node}', and no later run would find it. "
            "Set tpu.after to stop or keep, or remove tpu.node so that each run rents its own."
        )
    return draft.hosted(deployment.bucket)
