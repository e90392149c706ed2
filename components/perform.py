"""What the body of a KFP component calls: it opens the run that its parameters name, and performs one step.

A resumed run pairs today's bodies with the code of its old plan, so these names can never change or move.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from tpuline.cloud.storage.bucket import Conflict
from tpuline.cloud.storage.lock import wait_for_lock
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.index import note_run
from tpuline.components.outcome import conclude, run_step
from tpuline.components.process import cancellable, logged
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.origin import SCHEDULE
from tpuline.job.documents.record import Record, Step
from tpuline.job.errors import BadInput
from tpuline.job.schedule import failure_mark

STOPPED = 128 + signal.SIGTERM
"""The exit status of a step that was told to stop. Vertex AI starts a step again only after one above 127."""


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
    with logged(run, step.__name__):
        record = run_step(cancellable(run)(step), run)
        if record.steps.get(step.__name__, Step()).status == "running" and not record.failure:
            print(f"{step.__name__} was told to stop, and goes on from here if it is started again.")
            sys.exit(STOPPED)
        print(f"{step.__name__}: {record.failure.message if record.failure else record.steps[step.__name__].note}")
    if record.failure:
        sys.exit(record.failure.message)
    return record


def finish(run: Run) -> str:
    """The exit handler. Returns the run's report."""
    # Cancelling must not stop the clean-up.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with logged(run, "release"):
        report = conclude(run)
    if (record := run.record()).failure and (run.id == run.execution or record.submission is None):
        # A schedule started it, so nobody is watching: the stack's alert looks for this line.
        cause = " ".join(record.failure.message.split())
        print(f"{failure_mark(run.bucket.url, record.name)} {run.id}: {record.failure.step}: {cause}")
    return report
