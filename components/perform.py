"""What surrounds every step: its place in the run's record, its log, and its cancellation."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

from tpuline.cloud.masking import masked
from tpuline.cloud.storage.bucket import Conflict
from tpuline.cloud.storage.disk import explaining_full_disk
from tpuline.cloud.storage.lock import wait_for_lock
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.index import note_run
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.origin import SCHEDULE
from tpuline.job.documents.record import CANCELLED, Record, Step
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schedule import failure_mark
from tpuline.trainer.node.log import Log

STOPPED = 128 + signal.SIGTERM
"""The exit status of a step that was told to stop. Vertex AI starts a step again only after one above 127."""
SHIP_SECONDS = 2
WATCH_SECONDS = 1


def as_parameter(address: str) -> str:
    """A path as a pipeline's parameter or in an artifact, in which kfp.local would rewrite `python3` and `{{`."""
    return address.replace("%", "%25").replace("{{", "%7B%7B").replace("python3", "python%33")


def open_run(bucket: str, plan: str, run: str, execution: str) -> Run:
    """The run that a pipeline's parameters name. A schedule starts runs that have no record yet."""
    if not execution or "{{" in run + execution:
        raise BadInput(f"The backend did not fill in the run's id ({run or execution}). Use Vertex AI, or a newer KFP.")
    opened = Run(open_bucket(unquote(bucket)), layout.slug(run or execution), layout.slug(execution), plan)
    if not opened.bucket.exists(key := layout.record(opened.id)):
        record = Record(run=opened.id, name=opened.plan.job.name, plan=plan, user=SCHEDULE)
        with suppress(Conflict):
            opened.bucket.save(key, record, if_generation=0)
            note_run(opened.bucket, record)
    return opened


def begin(bucket: str, plan: str, run: str, execution: str) -> Run:
    """Open the run, and take it for this execution."""
    opened = open_run(bucket, plan, run, execution)
    if not opened.owns(opened.note(execution=opened.execution)):
        raise BadInput(f"Run {opened.id} already exists. Choose another id, or use `tpuline run --resume {opened.id}`.")
    # A prune that began before the record was written does not know of this run.
    wait_for_lock(opened.bucket)
    return opened


def perform(step: Callable[[Run], str], run: Run) -> Record:
    """Do a step as this process's one task. A failure ends the process, once the record has the cause."""
    with _logged(run, step.__name__):
        record = attempt(_cancellable(run)(step), run)
        if record.steps.get(step.__name__, Step()).status == "running" and not record.failure:
            print(f"{step.__name__} was told to stop, and goes on from here if it is started again.")
            sys.exit(STOPPED)
        print(f"{step.__name__}: {record.failure.message if record.failure else record.steps[step.__name__].note}")
    if record.failure:
        sys.exit(record.failure.message)
    return record


def attempt(step: Callable[[Run], str], run: Run) -> Record:
    """Do a step, unless the run has failed, and keep its outcome in the record."""
    name = step.__name__
    if (record := run.record()).failure and name != "release":
        return record
    run.update(lambda record: record.steps.update({name: Step()}))
    try:
        with explaining_full_disk():
            note = step(run)
    except TpulineError as error:
        failure = (masked(str(error)), error.exit_status)
    except KeyboardInterrupt:
        # A cancel is in the record before any signal. One alone may be for Google's maintenance, so the run stays open.
        if run.interrupted:
            return run.record()
        failure = (CANCELLED, 1)
    except Exception as error:
        traceback.print_exc()
        failure = (f"{type(error).__name__}: {masked(str(error))[:2000]}", 1)
    else:
        return run.update(lambda record: record.steps[name].end("succeeded", note))
    return run.update(lambda record: record.fail(name, *failure))


def finish(run: Run) -> str:
    """The exit handler. Returns the run's report."""
    # Cancelling must not stop the clean-up.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with _logged(run, "release"):
        report = conclude(run)
    if (record := run.record()).failure and (run.id == run.execution or record.submission is None):
        # A schedule started it, so nobody is watching: the stack's alert looks for this line.
        cause = " ".join(record.failure.message.split())
        print(f"{failure_mark(run.bucket.url, record.name)} {run.id}: {record.failure.step}: {cause}")
    return report


def conclude(run: Run) -> str:
    """Release what this execution holds, and close the run."""
    from tpuline.components.release.step import release

    run.update(Record.fail_if_unfinished)
    attempt(release, run)
    return close(run)


def close(run: Run) -> str:
    """Write the run's last status, and its report."""
    from tpuline.components.report.page import render_report

    def end(record: Record) -> None:
        record.ended = now()
        record.status = "succeeded" if record.status == "running" else record.status

    report = render_report(run.bucket, run.update(end))
    run.bucket.write(layout.report(run.id), report.encode())
    return report


@contextmanager
def _cancellable(run: Run) -> Iterator[None]:
    """SIGTERM stops the step, and so does a cancel in the record: KFP's launcher passes no signal on."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(WATCH_SECONDS):
            with suppress(TpulineError, OSError):
                if run.record().failure:
                    signal.pthread_kill(main, signal.SIGTERM)
                    return

    main = threading.get_ident()
    signal.signal(signal.SIGTERM, lambda *_: run.interrupt())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        run.interrupted = True  # All that is left is to write the outcome.
        done.set()


@contextmanager
def _logged(run: Run, name: str) -> Iterator[None]:
    """Send this process's output to the run's log. By descriptor, since TensorFlow writes from C++."""
    log, done = Log(run.bucket, layout.logs(run.id), name), threading.Event()
    streams = {stream: os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}

    def ship() -> None:
        while not done.wait(SHIP_SECONDS):
            sys.stdout.flush()
            log.ship()

    for stream in streams:
        stream.flush()
        os.dup2(log.pipe, stream.fileno())
    threading.Thread(target=ship, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        for stream, original in streams.items():
            stream.flush()
            os.dup2(original, stream.fileno())
            os.close(original)
        log.drain()
        log.close()
