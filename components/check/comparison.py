"""`tpuline compare`: times a job's step on this machine, and sets that beside its costs on rented types."""

from collections.abc import Sequence

import psutil

from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.check.child import Child, Crash
from tpuline.components.check.costs import (
    ESTIMATE_METHOD,
    Choice,
    Estimates,
    Row,
    batch_flops,
    earlier_paces,
    replica_memory,
)
from tpuline.components.check.step import job_verdict
from tpuline.job.base import Part
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import TpulineError
from tpuline.job.problem import Refusal
from tpuline.models.lean import import_keras

MOST_CPU_FLOPS = 2e11
"""A step of some seconds. A larger one is timed on a part of its batch."""

MEASURED_METHOD = (
    "measured: timed on this machine just now, on the job's data, after compiling; or its reading, if slower."
)


class Comparison(Part):
    steps: int
    batch_size: int
    rows: list[Row]
    method: list[str]
    choice: Choice | None = None


def compare_job(
    bucket: Bucket, plan: Plan, manifest: Manifest, history: Bucket, records: Sequence[Record]
) -> Comparison:
    """`records` are those of the bucket `history`, the newest first."""
    verdict = job_verdict(bucket, plan, manifest)
    if not (verdict.work or verdict.ok):
        raise Refusal(verdict.problems)
    with Child.spawn(f"{__name__}:_time_here", {}) as timer:
        timer.ask(bucket, plan, manifest, _cpu_batch(verdict))
        try:
            steps, here = timer.answer()
        except Crash as crash:
            raise TpulineError(
                f"The process that timed the step died. Its output ends:\n{str(crash)[-1000:]}"
            ) from None
    if not verdict.work:
        unknown = "Nothing is estimated: XLA cannot compile this step, so its arithmetic is not known."
        return Comparison(steps=steps, batch_size=plan.job.batch_size, rows=here, method=[MEASURED_METHOD, unknown])
    paces = earlier_paces(plan.job, verdict, history, records)
    estimates = Estimates(plan.job, manifest, verdict, steps, paces)
    choice = estimates.choice()
    rows = [*here, *estimates.rows(choice)]
    method = [
        MEASURED_METHOD,
        *(["earlier run: the loop's time and the start-up that the named run was billed for."] if paces else []),
        *ESTIMATE_METHOD,
    ]
    return Comparison(steps=steps, batch_size=plan.job.batch_size, rows=rows, method=method, choice=choice)


def _time_here(bucket: Bucket, plan: Plan, manifest: Manifest, cpu_batch: int) -> tuple[int, list[Row]]:
    import_keras(plan.job.engine)
    from tpuline.components.check.timing import time_devices

    steps, timings = time_devices(bucket, plan, manifest, cpu_batch)
    return steps, [
        Row(device=device, source="measured", step_seconds=step, seconds=step and step * steps, note=note)
        for device, step, note in timings
    ]


def _cpu_batch(verdict: Verdict) -> int:
    """As much of the batch as this machine can hold, and time in seconds. 0 if it cannot hold the model."""
    if not verdict.work:
        return verdict.batch_size
    room, rows = psutil.virtual_memory().available / 2, verdict.batch_size
    while rows and replica_memory(verdict, verdict.batch_size / rows) > room:
        rows //= 2
    return min(rows, max(1, int(verdict.batch_size * MOST_CPU_FLOPS / max(batch_flops(verdict), 1))))
