"""Of runs with the same data, code and job, one works at a time. The others wait, and then find the work done."""

import time

from tpuline.cloud.processes import driver_of, started_here
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.record import Record

SILENT_SECONDS = 1800
"""A run elsewhere that has begun no step and renewed no node for so long is taken for dead."""


class Turns(Stored):
    runs: dict[str, str] = {}
    """By fingerprint, the run that is at work on it."""


def take_turn(run: Run, fingerprint: str) -> str | None:
    """Returns the run that has the turn, if that is another."""
    bucket, key = run.bucket, layout.turns(run.plan.job.name)

    def take(turns: Turns) -> None:
        records, _ = bucket.find_all(map(layout.record, turns.runs.values()), Record)
        working = {record.run for record in records.values() if _at_work(record)}
        turns.runs = {name: other for name, other in turns.runs.items() if other in working}
        turns.runs.setdefault(fingerprint, run.id)

    holder = bucket.update(key, Turns, take, create=True).runs[fingerprint]
    return None if holder == run.id else holder


def _at_work(record: Record) -> bool:
    if record.step == "release" or record.execution is None:
        return False
    if (submission := record.submission) and submission.on == "local" and started_here(submission.handle):
        return driver_of(submission.handle) is not None
    steps = [(step.ended or step.started).timestamp() for step in record.steps.values()]
    return (
        time.time() - max([*steps, *(rental.deadline for rental in record.receipt.nodes)], default=0) < SILENT_SECONDS
    )
