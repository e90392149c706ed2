"""What every place that runs the pipeline can do, and how a run is cancelled on any of them."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.billing import STOP_SECONDS
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import CANCELLED, Record
from tpuline.job.errors import TpulineError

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
