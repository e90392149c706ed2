"""A job's time and cost, device by device: measured here, measured by earlier runs, or estimated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Literal

import psutil

from tpuline.cloud.accelerators import accelerator, zones_for
from tpuline.cloud.bucket import Bucket
from tpuline.components.check import estimate
from tpuline.components.check.child import Child, Crash
from tpuline.components.check.estimate import Machine
from tpuline.components.check.verdicts import judge
from tpuline.job import layout
from tpuline.job.base import Part
from tpuline.job.errors import TpulineError
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan
from tpuline.job.record import Record
from tpuline.job.schema import Job
from tpuline.job.verdict import Refusal, Verdict
from tpuline.trainer.lean import import_keras

MOST_CPU_FLOPS = 2e11
"""A step of some seconds. A larger one is timed on a part of its batch."""


class Row(Part):
    device: str
    source: Literal["measured", "earlier run", "estimate"]
    step_seconds: float | None = None
    seconds: float | None = None
    """For all the steps, start-up excluded."""
    usd: float | None = None
    spot_usd: float | None = None
    note: str = ""


class Comparison(Part):
    steps: int
    batch_size: int
    rows: list[Row]
    method: list[str]


@dataclass(frozen=True)
class Pace:
    """What an earlier run showed of a TPU type."""

    run: str
    step_seconds: float
    startup_seconds: float


def compare_job(
    bucket: Bucket, plan: Plan, manifest: Manifest, history: Bucket, records: Sequence[Record]
) -> Comparison:
    """`records` are those of the bucket `history`, the newest first."""
    verdict = judge(bucket, plan, manifest)
    if not verdict.work:
        raise Refusal(verdict.problems)
    with Child.spawn(f"{__name__}:_time_here", {}) as timer:
        timer.ask(bucket, plan, manifest, _cpu_batch(verdict))
        try:
            steps, here = timer.answer()
        except Crash as crash:
            raise TpulineError(
                f"The process that timed the step died. Its output ends:\n{str(crash)[-1000:]}"
            ) from None
    paces = earlier_paces(plan.job, verdict, history, records)
    rows = [*here, *cloud_rows(plan.job, verdict, steps, paces)]
    method = [
        "measured: timed on this machine just now, on the job's data, after compiling.",
        *(["earlier run: the loop's time and the start-up that the named run was billed for."] if paces else []),
        *estimate.METHOD,
    ]
    return Comparison(steps=steps, batch_size=plan.job.batch_size, rows=rows, method=method)


def _time_here(bucket: Bucket, plan: Plan, manifest: Manifest, cpu_batch: int) -> tuple[int, list[Row]]:
    import_keras()
    from tpuline.components.check.timing import time_devices

    steps, timings = time_devices(bucket, plan, manifest, cpu_batch)
    return steps, [
        Row(device=device, source="measured", step_seconds=step, seconds=step and step * steps, note=note)
        for device, step, note in timings
    ]


def earlier_paces(job: Job, verdict: Verdict, history: Bucket, records: Sequence[Record]) -> dict[str, Pace]:
    """By TPU type, from the newest run of this same step. A stand-in node's arithmetic is not a TPU's."""
    paces: dict[str, Pace] = {}
    for record in records:
        real = [rental for rental in record.receipt.nodes if rental.progress.device == "TPU"]
        if not (real and record.name == job.name and record.verdict and _same_step(record.verdict, verdict)):
            continue
        plan = history.find(layout.plan(record.plan), Plan)
        if not plan or plan.job.train.precision != job.train.precision:
            continue
        for rental in reversed(real):
            progress = rental.progress
            if progress.train_seconds and (steps := progress.step - (progress.first_step or 0)) > 0:
                startup = max(rental.billed_seconds - progress.train_seconds, 0)
                paces.setdefault(rental.type, Pace(record.run, progress.train_seconds / steps, startup))
    return paces


def cloud_rows(job: Job, verdict: Verdict, steps: int, paces: dict[str, Pace]) -> Iterator[Row]:
    assert verdict.work
    replicas = accelerator(job.tpu.type).replicas
    for machine in _machines(job, paces):
        if job.batch_size % machine.replicas:
            note = f"its {machine.replicas} replicas do not divide the batch"
            yield Row(device=machine.name, source="estimate", note=note)
            continue
        if machine.name == job.tpu.type and not verdict.ok:
            yield Row(device=machine.name, source="estimate", note="the job's type; the check refuses it")
            continue
        pace = paces.get(machine.name)
        step = (
            pace.step_seconds if pace else estimate.step_seconds(verdict.work, replicas, machine, job.train.precision)
        )
        hours = (steps * step + (pace.startup_seconds if pace else estimate.STARTUP_SECONDS)) / 3600
        notes = {
            "the job's type": machine.name == job.tpu.type,
            f"run {pace and pace.run}": pace,
            "may not fit": not pace and _memory(verdict, machine.replicas) > machine.memory_bytes,
            "no spot price known": machine.spot_usd == machine.usd,
        }
        yield Row(
            device=machine.name,
            source="earlier run" if pace else "estimate",
            step_seconds=step,
            seconds=steps * step,
            usd=hours * machine.usd,
            spot_usd=hours * machine.spot_usd,
            note="; ".join(note for note, holds in notes.items() if holds),
        )


def _machines(job: Job, paces: dict[str, Pace]) -> list[Machine]:
    own, budget = estimate.tpu_machine(job.tpu.type, zones_for(job.tpu)[0]), job.budget
    own = replace(own, usd=budget.hourly_usd or own.usd, spot_usd=budget.spot_hourly_usd or own.spot_usd)
    tpus = {name: estimate.tpu_machine(name) for name in (*estimate.SMALLEST_TPUS, *paces)} | {own.name: own}
    return [*estimate.VIRTUAL_MACHINES, *tpus.values()]


def _same_step(one: Verdict, other: Verdict) -> bool:
    if not (one.work and other.work):
        return False
    same_size = (one.batch_size, one.work.state_bytes) == (other.batch_size, other.work.state_bytes)
    return same_size and isclose(_flops(one), _flops(other), rel_tol=0.01)


def _flops(verdict: Verdict) -> float:
    """Of the whole batch."""
    assert verdict.work
    return verdict.work.flops * accelerator(verdict.tpu).replicas


def _memory(verdict: Verdict, replicas: float) -> float:
    """Roughly what each of so many replicas would need: all but the weights shrinks with its share of the batch."""
    assert verdict.work
    state = verdict.work.state_bytes
    return state + max((verdict.hbm_bytes or 0) - state, 0) * accelerator(verdict.tpu).replicas / replicas


def _cpu_batch(verdict: Verdict) -> int:
    """As much of the batch as this machine can hold, and time in seconds. 0 if it cannot hold the model."""
    room, rows = psutil.virtual_memory().available / 2, verdict.batch_size
    while rows and _memory(verdict, verdict.batch_size / rows) > room:
        rows //= 2
    return min(rows, max(1, int(verdict.batch_size * MOST_CPU_FLOPS / max(_flops(verdict), 1))))
