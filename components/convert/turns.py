"""Of runs with the same data, code and job, one works at a time. The others wait, and then find the work done."""

import socket
import time
from contextlib import suppress

from tpuline.cloud.bucket import Conflict
from tpuline.cloud.processes import driver_of
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.record import Record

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

    if not bucket.exists(key):
        with suppress(Conflict):
            bucket.save(key, Turns(), if_generation=0)
    holder = bucket.update(key, Turns, take).runs[fingerprint]
    return None if holder == run.id else holder


def _at_work(record: Record) -> bool:
    if record.step == "release" or record.execution is None:
        return False
    if (
        (submission := record.submission)
        and submission.on == "local"
        and submission.handle.endswith(f" {socket.gethostname()}")
    ):
        return driver_of(submission.handle) is not None
    steps = [(step.ended or step.started).timestamp() for step in record.steps.values()]
    return (
        time.time() - max([*steps, *(rental.deadline for rental in record.receipt.nodes)], default=0) < SILENT_SECONDS
    )
