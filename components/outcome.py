"""Keeps each step's outcome in the run's record, and ends the run. It works in any process, a notebook's too."""

import traceback
from collections.abc import Callable

from tpuline.cloud.masking import masked
from tpuline.cloud.storage.disk import explaining_full_disk
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.record import CANCELLED, Record, Step
from tpuline.job.errors import TpulineError


def run_step(step: Callable[[Run], str], run: Run) -> Record:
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


def conclude(run: Run) -> str:
    """Release what this execution holds, and close the run."""
    from tpuline.components.release.step import release

    run.update(Record.fail_if_unfinished)
    run_step(release, run)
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
