"""What to tell a user whose node ran out of memory. No compiler is at hand here, only the check's figures."""

import re
from collections.abc import Iterator

from tpuline.cloud.catalog.accelerators import Accelerator, accelerator, alternatives
from tpuline.components.check.memory.search import higher_accumulates
from tpuline.components.shortage import bytes_wanted
from tpuline.job.documents.verdict import Verdict, size
from tpuline.job.schema import Job

FILLED = 0.9
"""The share of a device's memory that advice counts on."""
IN_THE_HOST = re.compile("host ran out|bad_alloc|MemoryError")
FOR_THE_HOST = (
    "That is the host's own memory, which the check does not count. Lower train.batch_size, hold less in the model's "
    "own code, or take a type whose hosts have more chips."
)


def what_would_fit(job: Job, verdict: Verdict, error: str, peak: int | None) -> str:
    """By the check's own search if that saw it coming, and otherwise in proportion."""
    tpu, state = accelerator(job.rented.type), verdict.state_bytes or 0
    if tpu.device != "CPU" and IN_THE_HOST.search(error):
        return FOR_THE_HOST
    wanted = bytes_wanted(error, tpu.usable_bytes)
    figures = {
        "the node wanted": wanted,
        "its peak was": peak,
        f"the check {'estimated' if verdict.estimated else 'counted'}": verdict.hbm_bytes,
        f"{tpu.name} has": tpu.usable_bytes,
    }
    said = f"On each {verdict.unit}, {', '.join(f'{who} {size(count)}' for who, count in figures.items() if count)}."
    foreseen = next((warning.fix for warning in verdict.warnings if warning.too_large), None)
    if foreseen and (wanted or 0) <= (verdict.hbm_bytes or 0):
        return f"{said} {foreseen}"
    # A node that does not say what it lacked is taken to want twice the room that it had.
    rest = wanted - state if wanted else 2 * (tpu.usable_bytes - state)
    settings = "; or ".join(_settings(job, tpu, verdict.shard == "weights", state, rest))
    return f"{said} " + (f"By an estimate, it fits with {settings}." if settings else "Make the model smaller.")


def _settings(job: Job, tpu: Accelerator, sharded: bool, state: int, rest: int) -> Iterator[str]:
    """`rest` is taken to shrink with the rows that a device computes on at once."""

    def fits(held: float, share: float, device: Accelerator = tpu) -> bool:
        return held + share * rest <= FILLED * device.usable_bytes

    parts, rows = job.train.accumulate, job.batch_size // tpu.replicas
    if not sharded and fits(state / tpu.replicas, 1):
        yield "train.shard: weights"
    # The summed gradients take no more than the state does.
    summing = state if parts > 1 else 2 * state
    counts = higher_accumulates(rows, parts)
    if count := next((count for count in counts if fits(summing, parts / count)), None):
        yield f"train.accumulate: {count}"
    if fewer := next((fewer for fewer in range(rows - parts, 0, -parts) if fits(state, fewer / rows)), None):
        yield f"train.batch_size: {fewer * tpu.replicas}"
    for other in alternatives(tpu, job.engine):
        share = tpu.replicas / other.replicas
        if job.batch_size % (other.replicas * parts) == 0 and fits(state * share if sharded else state, share, other):
            yield f"{job.rented.section}.type: {other.name}"
            return
