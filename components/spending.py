"""Money over time: what each job's runs cost in a month. Months are UTC's."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.billing import DELETION_SECONDS
from tpuline.job import layout
from tpuline.job.base import Part, Stored
from tpuline.job.documents.record import Record


class Cost(Part):
    """One run's nodes, in one month."""

    name: str
    usd: float = 0
    hours: float = 0


class PrunedCosts(Stored):
    """What a month's runs cost, for those whose records are gone."""

    runs: dict[str, Cost] = {}


def month_of(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m}"


def run_costs(record: Record, now: float) -> dict[str, Cost]:
    """By month. A node that nobody has seen go is taken to bill until its deadline."""
    costs: dict[str, Cost] = defaultdict(lambda: Cost(name=record.name))
    for rental in record.receipt.nodes:
        start, end = rental.billed_from, rental.billed_until
        if start and not rental.released:
            end = max(end, min(now, rental.deadline + DELETION_SECONDS))
        while start < end:
            first = datetime.fromtimestamp(start, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
            until = min(end, (first + timedelta(days=32)).replace(day=1).timestamp())
            cost = costs[month_of(start)]
            cost.hours += (until - start) / 3600
            cost.usd += (until - start) / 3600 * rental.hourly_usd
            start = until
    return dict(costs)


def month_costs(bucket: Bucket, records: Iterable[Record], month: str, now: float) -> dict[str, Cost]:
    """By run. The records are read first, since `prune` notes a run's cost before it deletes the record."""
    pruned = bucket.find(layout.pruned_costs(month), PrunedCosts) or PrunedCosts()
    return pruned.runs | {record.run: cost for record in records if (cost := run_costs(record, now).get(month))}


def keep_costs(bucket: Bucket, records: Iterable[Record], now: float) -> None:
    """Note the costs of runs whose records are about to go."""
    months: dict[str, dict[str, Cost]] = defaultdict(dict)
    for record in records:
        for month, cost in run_costs(record, now).items():
            months[month][record.run] = cost
    for month, runs in months.items():
        key = layout.pruned_costs(month)
        bucket.update(key, PrunedCosts, lambda pruned: pruned.runs.update(runs), create=True)  # noqa: B023
