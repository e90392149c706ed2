"""Follows a run through its record until its pipeline ends, and sees to it that the run is closed."""

import shlex
import signal
import time

from tpuline.cli.display import Display
from tpuline.cli.echo import Echo
from tpuline.cli.output import err
from tpuline.cli.place import open_deployment
from tpuline.cloud.bucket import Bucket
from tpuline.components.perform import CANCELLED, close, conclude
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.job.node import Heartbeat, Progress
from tpuline.job.plan import Plan
from tpuline.job.record import Record
from tpuline.pipelines.local import LocalBackend
from tpuline.pipelines.submit import Backend, as_it_stands, request_cancel

LOCAL_POLL_SECONDS = 0.1
CLOUD_POLL_SECONDS = 3
OUTAGE_SECONDS = 900


class Interruptions:
    """The first is only noted, so that it tears nothing. Each later one raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.seen = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._hear)

    def _hear(self, *_: object) -> None:
        if self.seen:
            raise KeyboardInterrupt
        self.seen = True


def follow(bucket: Bucket, record: Record, backend: Backend, stack: str | None) -> Record:
    """Ctrl-C cancels the run and waits for its clean-up. A second kills a local run, and leaves any other."""
    assert record.submission
    interruptions = Interruptions()
    err.print(f"Run {record.run} of {record.name}")
    echo = Echo(bucket, record) if bucket.load(layout.plan(record.plan), Plan).job.script else None
    try:
        with Display(bucket, echo) as display:
            try:
                _watch(bucket, record, backend, display, interruptions)
            except KeyboardInterrupt:
                # It may have come before the first was acted on.
                bucket.update(layout.record(record.run), Record, lambda record: record.fail_if_unfinished(CANCELLED))
                if not isinstance(backend, LocalBackend):
                    raise
                err.print("Stopping at once, with no last checkpoint, and giving back what was rented.")
                backend.kill(record.submission.handle)
            record = settle(bucket, record.run, stack)
            display.show(record, None)
    except KeyboardInterrupt:
        where = f" --stack {shlex.quote(stack)}" if stack else "" if stack is None else " --stack NAME"
        raise TpulineError(
            f"Run {record.run} was left before its end, and may still hold a node. "
            f"`tpuline cancel {record.run}{where}` sees to it."
        ) from None
    return record


def _watch(bucket: Bucket, record: Record, backend: Backend, display: Display, interruptions: Interruptions) -> None:
    assert record.submission
    handle, key = record.submission.handle, layout.record(record.run)
    poll = LOCAL_POLL_SECONDS if record.submission.on == "local" else CLOUD_POLL_SECONDS
    answered, troubled, cancelled = time.monotonic(), False, False
    while True:
        try:
            if interruptions.seen and not cancelled:
                err.print("Cancelling: taking a checkpoint, and giving back what was rented.")
                request_cancel(bucket, record, backend)
                cancelled = True
            if not backend.running(handle):
                return
            record = bucket.load(key, Record)
            display.show(record, _progress(bucket, record))
            answered, troubled = time.monotonic(), False
        except (TpulineError, OSError) as error:
            if time.monotonic() > answered + OUTAGE_SECONDS:
                raise TpulineError(f"{error}\nRun {record.run} goes on. `tpuline runs` shows its end.") from None
            if not troubled:
                err.print(f"{error}\nThe run goes on. Asking again.")
            troubled = True
        time.sleep(poll)


def settle(bucket: Bucket, run: str, stack: str | None) -> Record:
    """Keep the backend's account of a failure, and do the exit handler's work if the pipeline ended without it."""
    stored = bucket.load(layout.record(run), Record)
    ended = Run(bucket, run, stored.execution or "none", stored.plan)
    failure = as_it_stands(bucket, stored.model_copy(deep=True)).failure
    if failure and failure != stored.failure:
        ended.update(lambda record: record.explain(failure.message))
        if stored.ended:
            close(ended)
    if stored.ended is None:
        with open_deployment(stack):
            conclude(ended)
    return ended.record()


def _progress(bucket: Bucket, record: Record) -> Progress | None:
    nodes = record.receipt.nodes
    if not nodes or nodes[-1].released:
        return None
    heartbeat = bucket.find(layout.heartbeat(nodes[-1].node, 0), Heartbeat)
    return heartbeat.progress if heartbeat and heartbeat.assignment else None
