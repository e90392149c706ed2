"""Follows a run through its record until its pipeline ends, and sees to it that the run is closed."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tpuline.client.console import err
from tpuline.client.runs.display import Display
from tpuline.client.runs.logs import Echo
from tpuline.client.site import Site
from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.outcome import close, conclude
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.node import Heartbeat, Progress
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import CANCELLED, Record
from tpuline.job.errors import TpulineError
from tpuline.pipelines.backend import request_cancel
from tpuline.pipelines.local import LocalBackend

LOCAL_POLL_SECONDS = 0.1
CLOUD_POLL_SECONDS = 3
OUTAGE_SECONDS = 900


class Detach(SystemExit):
    """Raised in `follow`, by a signal's handler, it leaves the run to go on. Elsewhere it ends the process."""


def wait(site: Site, record: Record, timeout: float | None) -> Record:
    """It only looks on: an interrupt leaves the run alone."""
    if not record.is_over:
        with _display(site, record) as display:
            record = _watch(site, record, display, timeout=math.inf if timeout is None else timeout)
    return settle(site, record)


def follow(site: Site, record: Record) -> Record:
    """Ctrl-C cancels the run and waits for its clean-up. A second kills a local run, and leaves any other."""
    assert record.submission
    run, submission = f"{record.run}{site.option}", record.submission
    try:
        with _first_interrupt() as interrupted, _display(site, record) as display:
            try:
                record = _watch(site, record, display, interrupted)
            except KeyboardInterrupt:
                # It may have come before the first was acted on.
                site.bucket.update(layout.record(record.run), Record, lambda each: each.fail_if_unfinished(CANCELLED))
                if submission.on != "local":
                    raise
                err.print("Stopping now, without a final checkpoint, and releasing what was rented.")
                LocalBackend().kill(submission.handle)
            record = settle(site, record)
            display.show(record, None)
    except KeyboardInterrupt:
        raise TpulineError(
            f"Run {record.run} has not ended, and may still hold a node. "
            f"Run `tpuline cancel {run}` to stop it and delete the node."
        ) from None
    except Detach:
        err.print(f"The run goes on. `tpuline logs {run} --follow` shows it, and `tpuline cancel {run}` stops it.")
        return site.reread(record)
    return record


def settle(site: Site, record: Record) -> Record:
    """Keep the backend's account of a failure, and do the exit handler's work if the pipeline ended without it."""
    stored = site.reread(record)
    if record.submission not in (None, stored.submission):  # It has been resumed.
        return stored
    ended = Run(site.bucket, stored.run, stored.execution or "none", stored.plan)
    failure = site.as_it_stands(stored.model_copy(deep=True)).failure
    if failure and failure != stored.failure:
        ended.update(lambda record: record.explain(failure.message))
        if stored.ended:
            close(ended)
    if stored.ended is None:
        with site.serving_apis():
            conclude(ended)
    return ended.record()


@contextmanager
def _first_interrupt() -> Iterator[Callable[[], bool]]:
    """The first is only noted, so that it tears nothing. Each later one raises KeyboardInterrupt."""
    seen = threading.Event()

    def hear(*_: object) -> None:
        if seen.is_set():
            raise KeyboardInterrupt
        seen.set()

    if threading.current_thread() is not threading.main_thread():  # No signal reaches it.
        yield seen.is_set
        return
    before = signal.signal(signal.SIGINT, hear)
    try:
        yield seen.is_set
    finally:
        signal.signal(signal.SIGINT, before)


def _display(site: Site, record: Record) -> Display:
    err.print(f"Run {record.run} of {record.name}")
    verbose, script = log.isEnabledFor(logging.DEBUG), site.bucket.load(layout.plan(record.plan), Plan).job.script
    return Display(site.bucket, Echo(site.bucket, record, with_steps=verbose) if script or verbose else None)


def _watch(
    site: Site, record: Record, display: Display, interrupted: Callable[[], bool] = bool, timeout: float = math.inf
) -> Record:
    """Returns the record once its pipeline has ended."""
    until = time.monotonic() + timeout
    here = record.submission.on == "local" if record.submission else not site.stack
    answered, troubled, cancelled = time.monotonic(), False, False
    while True:
        try:
            if interrupted() and not cancelled:
                err.print("Cancelling: taking a checkpoint, and giving back what was rented.")
                request_cancel(site.bucket, record, site.backend)
                cancelled = True
            stopped, asked, record = site.has_stopped(record), record.submission, site.reread(record)
            stopped = stopped and record.submission == asked  # It may have been resumed since the last look.
            display.show(record, None if stopped else _progress(site.bucket, record))
            if stopped and (cancelled or not interrupted()):  # A closed terminal ends a local pipeline too.
                return record
            answered, troubled = time.monotonic(), False
        except (TpulineError, OSError) as error:
            if time.monotonic() > answered + OUTAGE_SECONDS:
                raise TpulineError(f"{error}\nRun {record.run} continues. Follow it with `tpuline wait`.") from None
            if not troubled:
                err.print(f"{error}\nThe run continues. Retrying.")
            troubled = True
        if (left := until - time.monotonic()) <= 0:
            raise TimeoutError(f"Run {record.run} is still going after {timeout:g} seconds.")
        time.sleep(min(LOCAL_POLL_SECONDS if here else CLOUD_POLL_SECONDS, left))


def _progress(bucket: Bucket, record: Record) -> Progress | None:
    nodes = record.receipt.nodes
    if not nodes or nodes[-1].released:
        return None
    heartbeat = bucket.find(layout.heartbeat(nodes[-1].node, 0), Heartbeat)
    return heartbeat.progress if heartbeat and heartbeat.assignment else None
