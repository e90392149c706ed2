"""A job's time and cost on each type that can be rented, from earlier runs or by a roofline, and the type to choose."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, inf, isclose
from typing import Any, Literal

import yaml

from tpuline.cloud.catalog.accelerators import GENERATIONS, PRICES_DATED, accelerator, on_offer
from tpuline.cloud.catalog.regions import MACHINE_PRICES_DATED
from tpuline.cloud.catalog.renting import hourly_price, zones_for
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.billing import allowance
from tpuline.components.check.estimate import EFFICIENCY, Machine, estimate_input, estimate_step, machine_of
from tpuline.job import layout
from tpuline.job.base import Part
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job

STARTUP_SECONDS = 180
"""Billed before the first step: installing and compiling."""
LISTED = (
    *("n2-standard-8", "g2-standard-8", "a2-highgpu-1g"),
    *(f"{family.prefix}-{family.sizes[0]}" for family in GENERATIONS),
)
"""Always shown. Another type is shown where it is the job's, has an earlier run, or is the one to choose."""
MARGIN = 1.5
"""Of a budget that is proposed, over the estimate."""
ESTIMATE_METHOD = (
    f"estimate: not measured. The step's matrix products, each loop counted as often as it runs, at {EFFICIENCY:.0%} "
    "of the device's peak arithmetic or bandwidth, whichever is slower; plus a fixed time for each product and each "
    "step, and the exchange of gradients. Or, if that is slower, reading the data as timed here, on the host's cores. "
    "Validating is left out. It may be wrong severalfold.",
    f"Costs use list prices, of {PRICES_DATED} for TPUs and of {MACHINE_PRICES_DATED} for other machines, "
    f"and add {STARTUP_SECONDS // 60} minutes of start-up. "
    "Where no spot price is known, the price on demand stands as its ceiling.",
)


class Row(Part):
    device: str
    source: Literal["measured", "earlier run", "estimate"]
    step_seconds: float | None = None
    seconds: float | None = None
    """For all the steps, start-up excluded."""
    usd: float | None = None
    spot_usd: float | None = None
    note: str = ""
    type: str | None = None
    """As a job names it."""


class Choice(Part):
    """The cheapest type that meets the budget's hours; failing that, the fastest, with the hours that it needs."""

    type: str
    hours: float
    usd: float
    meets_budget: bool
    reason: str
    lines: list[str]
    """To paste into the job."""


@dataclass(frozen=True)
class Pace:
    """What an earlier run showed of a TPU type."""

    run: str
    step_seconds: float
    startup_seconds: float


def earlier_paces(job: Job, verdict: Verdict, history: Bucket, records: Sequence[Record]) -> dict[str, Pace]:
    """By TPU type, from the newest run of this same step. A stand-in node's arithmetic is not a TPU's."""
    paces: dict[str, Pace] = {}
    for record in records:
        real = [rental for rental in record.receipt.nodes if rental.progress.device == "TPU"]
        if not (real and record.name == job.name and record.verdict and _same_step(record.verdict, verdict)):
            continue
        plan = history.find(layout.plan(record.plan), Plan)
        if not plan or plan.job.sweep or plan.job.train.precision != job.train.precision:
            continue
        for rental in reversed(real):
            progress = rental.progress
            if progress.train_seconds and (steps := progress.step - (progress.first_step or 0)) > 0:
                startup = max(rental.billed_seconds - progress.train_seconds, 0)
                paces.setdefault(rental.type, Pace(record.run, progress.train_seconds / steps, startup))
    return paces


@dataclass(frozen=True)
class Estimates:
    job: Job
    manifest: Manifest
    verdict: Verdict
    steps: int
    paces: dict[str, Pace]

    def rows(self, choice: Choice | None = None) -> list[Row]:
        names = [*LISTED, *self.paces, self.job.rented.type, *([choice.type] if choice else [])]
        return [self._row(name) for name in dict.fromkeys(names)]

    def choice(self) -> Choice | None:
        """At the job's own tier, spot or not. None where no type could run it."""
        own, budget = self.job.rented, self.job.budget
        names = [own.type, *self.paces, *(each.name for each in on_offer(self.job.engine))]
        rows = [row for name in dict.fromkeys(names) if (row := self._usable(name))]
        allowed = allowance(budget.model_copy(update={"usd": inf}), [], 1)
        timely = [row for row in rows if allowed and self._billed(row) <= allowed.seconds - allowed.notice]

        def usd(row: Row) -> float:
            return (row.spot_usd if own.interruptible else row.usd) or 0

        if not (best := min(timely, key=usd, default=None) or min(rows, key=self._billed, default=None)):
            return None
        name, hours = str(best.type), self._billed(best) / 3600
        reason = f"The cheapest type that meets the budget's {budget.hours:g} hours is {name}"
        if not timely:
            reason = f"No type meets the budget's {budget.hours:g} hours. The fastest is {name}"
        lines = self._lines(name, None if timely else hours, usd(best))
        return Choice(type=name, hours=hours, usd=usd(best), meets_budget=bool(timely), reason=reason, lines=lines)

    def _lines(self, name: str, hours: float | None, usd: float) -> list[str]:
        """The section that rents the type, and a new budget where the job's would not suit it."""
        own, budget, kind = self.job.rented, self.job.budget, accelerator(name)
        if name == own.type:
            section = (self.job.machine or self.job.tpu).as_set("type")
        else:
            section = {"type": name, "zones": [kind.zones[0]]} | ({"spot": True} if own.interruptible else {})
        limits = budget.as_set()
        if name != own.type:  # The job's own prices are those of its own type.
            limits = {key: value for key, value in limits.items() if not key.endswith("hourly_usd")}
        limits |= {"hours": ceil(MARGIN * hours)} if hours else {}
        limits |= {"usd": ceil(MARGIN * usd)} if usd > budget.usd else {}
        sections = {"machine" if kind.machine else "tpu": section}
        sections |= {"budget": limits} if limits != budget.as_set() else {}
        flow: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": inf}
        return [f"{key}: {yaml.safe_dump(values, **flow).strip()}" for key, values in sections.items()]

    def _usable(self, name: str) -> Row | None:
        own, kind, row = self.job.rented, accelerator(name), self._row(name)
        if row.seconds is None:
            return None
        if name in self.paces:
            return row
        sold = name == own.type or not kind.machine or kind.machine.on_demand or own.interruptible
        return row if sold and self._fits(self._machine(name)) else None

    def _row(self, name: str) -> Row:
        job, verdict, machine, pace = self.job, self.verdict, self._machine(name), self.paces.get(name)
        assert verdict.work
        row = Row(device=_title(name), type=name, source="earlier run" if pace else "estimate")
        if job.batch_size % (machine.replicas * job.train.accumulate):
            return row.model_copy(update={"note": f"its {machine.replicas} replicas do not divide the batch"})
        if name == job.rented.type and not verdict.ok:
            return row.model_copy(update={"note": "the job's type; the check refuses it"})
        computing = estimate_step(verdict.work, accelerator(job.rented.type).replicas, machine, job.train.precision)
        reading = estimate_input(job, self.manifest, verdict, machine)
        row.step_seconds = pace.step_seconds if pace else max(computing, reading)
        row.seconds = self.steps * row.step_seconds
        row.usd, row.spot_usd = (
            price and self._billed(row) / 3600 * price for price in (machine.usd, machine.spot_usd)
        )
        notes = {
            "the job's type": name == job.rented.type,
            f"run {pace and pace.run}": pace,
            "reading sets the pace": not pace and reading > computing,
            "needs train.engine: jax": name.startswith("tpu7x") and job.engine != "jax",
            "may not fit": not pace and not self._fits(machine),
            "no spot price known": machine.spot_usd == machine.usd,
        }
        row.note = "; ".join(note for note, holds in notes.items() if holds)
        return row

    def _billed(self, row: Row) -> float:
        pace = self.paces.get(str(row.type))
        return (row.seconds or 0) + (pace.startup_seconds if pace else STARTUP_SECONDS)

    def _fits(self, machine: Machine) -> bool:
        if machine.name == self.job.rented.type:
            return not self.verdict.too_large
        may_shard = self.job.engine == "jax" and self.job.train.shard != "none"
        return replica_memory(self.verdict, machine.replicas, may_shard) <= machine.memory_bytes

    def _machine(self, name: str) -> Machine:
        rented, budget = self.job.rented, self.job.budget
        if name != rented.type:
            return machine_of(name)
        prices: dict[str, Any] = {"usd": None, "spot_usd": None}
        for key in prices:
            with suppress(BadInput):  # The job needs a price only for the tier that it rents.
                prices[key] = hourly_price(rented, budget, zones_for(rented)[0], spot=key == "spot_usd")
        return replace(machine_of(name), **prices)


def _title(name: str) -> str:
    if not (machine := accelerator(name).machine):
        return name
    if not machine.gpu:
        return f"{name} (CPU)"
    return f"{name.partition('+')[0]} ({f'{machine.gpus} x ' if machine.gpus > 1 else ''}{machine.gpu.name} GPU)"


def _same_step(one: Verdict, other: Verdict) -> bool:
    if not (one.work and other.work):
        return False
    sizes = (one.work.state_bytes, other.work.state_bytes), (batch_flops(one), batch_flops(other))
    return one.batch_size == other.batch_size and all(isclose(*pair, rel_tol=0.01) for pair in sizes)


def batch_flops(verdict: Verdict) -> float:
    assert verdict.work
    return verdict.work.flops * accelerator(verdict.tpu).replicas


def replica_memory(verdict: Verdict, replicas: float, may_shard: bool = False) -> float:
    """Roughly what each of so many replicas would need: all but whole weights shrinks with its share of the batch."""
    assert verdict.work
    checked, state = accelerator(verdict.tpu).replicas, verdict.work.state_bytes
    rest = max((verdict.hbm_bytes or 0) - (state / checked if verdict.shard == "weights" else state), 0)
    return (state / replicas if may_shard else state) + rest * checked / replicas
