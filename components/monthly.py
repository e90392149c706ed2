"""`budget.monthly_usd`: a run goes on only if its job stays within it, whatever the runs in flight then spend."""

from tpuline.cloud.catalog.renting import dearest_price
from tpuline.components.index import RunIndex
from tpuline.components.run import Run
from tpuline.components.spending import month_costs, month_of, run_costs
from tpuline.job import layout
from tpuline.job.base import Stored
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import TpulineError
from tpuline.job.schema import Job

HOLD_SECONDS = 600
"""How long a run that gives no sign of life keeps the money that it may still spend."""


class Admissions(Stored):
    """When a job's runs last passed its monthly budget. One document, so that two cannot pass on the same dollars."""

    times: dict[str, float] = {}
    """By `RUN/EXECUTION`, in seconds since 1970."""


def may_still_spend(job: Job, record: Record, now: float) -> float:
    """The most that a run's own budget lets it add to what it has cost."""
    if any(rental.outcome == "finished" for rental in record.receipt.nodes):
        return 0
    budget, costs = job.budget, run_costs(record, now).values()
    hours, usd = budget.hours - sum(cost.hours for cost in costs), budget.usd - sum(cost.usd for cost in costs)
    return max(min(usd, hours * dearest_price(job.rented, budget)), 0)


def admit(run: Run, now: float) -> None:
    """Hold the money that the run may still spend, or refuse it where its job could then pass `monthly_usd`."""
    bucket, job, own = run.bucket, run.plan.job, f"{run.id}/{run.execution}"
    if (limit := job.budget.monthly_usd) is None:
        return
    key = layout.admissions(job.name)
    if (known := bucket.find(key, Admissions)) and now - known.times.get(own, 0) < HOLD_SECONDS / 2:
        return

    uncounted: list[TpulineError] = []

    def judge(admissions: Admissions) -> None:
        # Called again when another run wrote first, so the other's hold is always seen.
        records, closed = RunIndex(bucket, uncounted.append).account(job.name, month_of(now))
        costs = month_costs(bucket, records, month_of(now), now)
        spent = sum((closed | {name: cost.usd for name, cost in costs.items() if cost.name == job.name}).values())
        held = {
            other.run: may_still_spend(bucket.load(layout.plan(other.plan), Plan).job, other, now)
            for other in records
            if other.run != run.id and _in_flight(other, admissions, now)
        }
        wanted = may_still_spend(job, run.record(), now)
        if wanted and round(spent + sum(held.values()) + wanted, 9) > limit:
            raise TpulineError(_refusal(job.name, limit, month_of(now), spent, held, wanted))
        admissions.times = {name: time for name, time in admissions.times.items() if now - time < HOLD_SECONDS}
        admissions.times[own] = now

    bucket.update(key, Admissions, judge, create=True)
    run.warn(*(f"budget.monthly_usd leaves one run out: {error}" for error in uncounted))


def _in_flight(record: Record, admissions: Admissions, now: float) -> bool:
    """A run moves its node's deadline on every minute, so one that was killed soon stops counting."""
    rentals = [rental for rental in record.receipt.nodes if rental.execution == record.execution]
    signs = [rental.released.timestamp() if rental.released else rental.deadline for rental in rentals]
    last = max([admissions.times.get(f"{record.run}/{record.execution}", 0), *signs])
    busy = record.status == "running" or any(not rental.released for rental in rentals)
    return busy and now - last < HOLD_SECONDS


def _refusal(name: str, limit: float, month: str, spent: float, held: dict[str, float], wanted: float) -> str:
    others = "".join(f", run {run} may still spend ${usd:,.2f}" for run, usd in held.items() if usd)
    left = limit - spent - sum(held.values())
    fixes = ["Raise budget.monthly_usd"]
    fixes += [f"lower budget.usd or budget.hours to fit the ${left:,.2f} that is left"] if left >= 0.01 else []
    fixes += ["wait for the other run or `tpuline cancel` it"] if others else []
    return (
        f"This run could take '{name}' past its budget.monthly_usd of ${limit:g}: ${spent:,.2f} is spent in {month}"
        f"{others}, and this one may spend ${wanted:,.2f}. {', or '.join(fixes)}."
    )
