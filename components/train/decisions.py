"""Whether to rent again, where, and for how long. Nothing here reads a clock or makes a call."""

from dataclasses import dataclass
from itertools import takewhile

from tpuline.cloud.accelerators import accelerator, zones_for
from tpuline.job.receipt import Rental
from tpuline.job.tpu import Budget, Tpu

REFUSALS = ("stockout", "quota", "refused")
WAIT_MINUTES = 60

# Nodes in a row that may end with no new checkpoint.
MAX_FAULTS = 3
MAX_PREEMPTIONS = 10
PREEMPTIONS_BEFORE_FALL_BACK = 3


@dataclass(frozen=True)
class Rent:
    zone: str
    spot: bool
    delay: float = 0
    queue_seconds: float = 0


@dataclass(frozen=True)
class GiveUp:
    reason: str


def next_move(tpu: Tpu, tried: list[Rental], now: float) -> Rent | GiveUp:
    """What follows one execution's rentals so far, none of which finished."""
    if tried and tried[-1].outcome == "failed":
        return GiveUp(tried[-1].detail)
    losses = [rental for rental in tried if rental.outcome not in REFUSALS]
    fruitless = list(takewhile(_fruitless, reversed(losses)))
    preemptions = sum(rental.outcome == "preempted" for rental in fruitless)
    if preemptions >= MAX_PREEMPTIONS or len(fruitless) - preemptions >= MAX_FAULTS:
        return GiveUp(f"{len(fruitless)} nodes in a row were lost with no new checkpoint. {losses[-1].detail}")

    tiers = [tpu.interruptible]
    if tpu.interruptible and tpu.fall_back:
        tiers = [False] if preemptions >= PREEMPTIONS_BEFORE_FALL_BACK else [True, False]
    options = [(zone, spot) for spot in tiers for zone in zones_for(tpu)]
    refused = [r for r in takewhile(lambda r: r.outcome in REFUSALS, reversed(tried)) if not r.declared]
    # Capacity comes and goes; a quota or a bad request stays as it is.
    closed = {(rental.zone, rental.spot) for rental in refused if rental.outcome != "stockout"}
    tries = {option: sum((r.zone, r.spot) == option for r in refused) for option in options if option not in closed}
    if not tries:
        return GiveUp(_no_node(tpu, refused))

    option = min(tries, key=lambda option: tries[option])
    patience = 60 * (WAIT_MINUTES * bool(losses or tpu.queued) if tpu.wait_minutes is None else tpu.wait_minutes)
    left = patience - (now - refused[-1].requested.timestamp() if refused else 0)
    if tries[option] and left <= 0:
        return GiveUp(_no_node(tpu, refused))
    new_round = tries[option] > 0 and len(set(tries.values())) == 1
    delay = min(5 * tries[option] ** 2, 120, left) if new_round else 0
    return Rent(*option, delay, queue_seconds=max(patience / len(options), 1))


def _fruitless(rental: Rental) -> bool:
    return rental.progress.checkpoint_step <= (rental.progress.first_step or 0) or rental.progress.first_step is None


def _no_node(tpu: Tpu, refused: list[Rental]) -> str:
    latest = {(rental.zone, rental.spot): rental for rental in reversed(refused)}.values()
    lines = [f"  {r.zone}, {'spot' if r.spot else 'on demand'}: {r.outcome}: {r.detail}" for r in latest]
    if any(rental.outcome == "stockout" for rental in latest):
        lines.append("For a stock-out, add tpu.zones, raise tpu.wait_minutes, or set tpu.queued or tpu.fall_back.")
    if any(rental.outcome == "quota" for rental in latest):
        lines.append("For a quota, ask Google to raise it, or free some: nodes and queued requests count in any state.")
    return "\n".join([f"Could not rent a {tpu.type}.", *lines])


def hourly_price(tpu: Tpu, budget: Budget, zone: str, spot: bool) -> float:
    return (budget.spot_hourly_usd if spot else budget.hourly_usd) or accelerator(tpu.type).hourly(zone, spot)


@dataclass(frozen=True)
class Allowance:
    seconds: float
    """How long the next node may bill. The budget holds a little more, for a deletion that is slow."""
    notice: float
    """How long before then the work is asked to take a checkpoint and stop."""


def allowance(budget: Budget, rentals: list[Rental], hourly_usd: float) -> Allowance | None:
    """None when what is left of the budget is not worth a node."""
    seconds = budget.hours * 3600 - sum(rental.billed_seconds for rental in rentals)
    usd = budget.usd - sum(rental.billed_seconds * rental.hourly_usd / 3600 for rental in rentals)
    whole = 3600 * min(budget.hours, budget.usd / hourly_usd)
    reserve, notice = min(whole / 10, 120), min(whole / 5, 120)
    usable = min(seconds, 3600 * usd / hourly_usd) - reserve
    return Allowance(usable, notice) if usable > notice + 2 else None
