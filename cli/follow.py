"""Follows a run through its record until its pipeline ends, and sees to it that the run is closed."""

import signal
import time

from tpuline.cli.display import Display
from tpuline.cli.output import err
from tpuline.cli.place import open_site
from tpuline.cloud.bucket import Bucket
from tpuline.components.perform import CANCELLED, conclude
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.node import Heartbeat, Progress
from tpuline.job.record import Record
from tpuline.pipelines.backend import Backend

LOCAL_POLL_SECONDS = 0.1
CLOUD_POLL_SECONDS = 3


def follow(bucket: Bucket, record: Record, backend: Backend, stack: str | None) -> Record:
    """The first Ctrl-C cancels the run and waits for its clean-up; the second leaves at once."""
    assert record.submission
    handle, key = record.submission.handle, layout.record(record.run)
    poll = LOCAL_POLL_SECONDS if record.submission.on == "local" else CLOUD_POLL_SECONDS
    interrupted = cancelled = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, interrupt)
    err.print(f"Run {record.run} of {record.name}")
    with Display() as display:
        while backend.running(handle):
            if interrupted and not cancelled:
                cancelled = True
                request_cancel(bucket, record, backend)
                err.print("Cancelling, and giving back what was rented.")
            record = bucket.load(key, Record)
            display.show(record, _progress(bucket, record))
            time.sleep(poll)
        record = settle(bucket, record.run, stack)
        display.show(record, None)
    return record


def request_cancel(bucket: Bucket, record: Record, backend: Backend) -> None:
    # The record comes first: it stops a step that is only about to start.
    bucket.update(layout.record(record.run), Record, lambda record: record.fail_if_unfinished(CANCELLED))
    if record.submission:
        backend.cancel(record.submission.handle)


def settle(bucket: Bucket, run: str, stack: str | None) -> Record:
    """Do the exit handler's work for a pipeline that ended without it."""
    record = bucket.load(layout.record(run), Record)
    if record.ended is None:
        with open_site(stack):
            conclude(Run(bucket, run, record.execution or "none", record.plan))
    return bucket.load(layout.record(run), Record)


def _progress(bucket: Bucket, record: Record) -> Progress | None:
    nodes = record.receipt.nodes
    if not nodes or nodes[-1].released:
        return None
    heartbeat = bucket.find(layout.heartbeat(nodes[-1].node, 0), Heartbeat)
    return heartbeat.progress if heartbeat and heartbeat.assignment else None
