"""Whether to rent again, and where. Nothing here reads a clock or makes a call."""

from dataclasses import dataclass
from itertools import takewhile

from tpuline.cloud.catalog.renting import api_of, zones_for
from tpuline.job.documents.receipt import Rental
from tpuline.job.tpu import Tpu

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
    for rental in refused:
        if rental.outcome == "quota" and "globally" in rental.detail:  # No other zone would help.
            closed |= {(zone, spot) for zone, spot in options if spot == rental.spot}
    tries = {option: sum((r.zone, r.spot) == option for r in refused) for option in options if option not in closed}
    if not tries:
        return GiveUp(_no_node(tpu, refused))

    option = min(tries, key=lambda option: tries[option])
    patience = 60 * (WAIT_MINUTES * bool(losses or tpu.waits) if tpu.wait_minutes is None else tpu.wait_minutes)
    left = patience - (now - refused[-1].requested.timestamp() if refused else 0)
    if tries[option] and left <= 0:
        return GiveUp(_no_node(tpu, refused))
    new_round = tries[option] > 0 and len(set(tries.values())) == 1
    delay = min(5 * tries[option] ** 2, 120, left) if new_round else 0
    return Rent(*option, delay, queue_seconds=max(min(patience / len(options), left - delay), 1))


def _fruitless(rental: Rental) -> bool:
    return rental.progress.checkpoint_step <= (rental.progress.first_step or 0) or rental.progress.first_step is None


def _no_node(tpu: Tpu, refused: list[Rental]) -> str:
    latest = {(rental.zone, rental.spot): rental for rental in reversed(refused)}.values()
    lines = [f"  {rental.zone}, {rental.tier}: {rental.outcome}: {rental.detail}" for rental in latest]
    if any(rental.outcome == "stockout" for rental in latest):
        lines.append(_against_stock_outs(tpu))
    if any(rental.outcome == "quota" for rental in latest):
        lines.append("For a quota, ask Google to raise it, or free some: nodes and queued requests count in any state.")
    return "\n".join([f"Could not rent a {tpu.type}.", *lines])


def _against_stock_outs(tpu: Tpu) -> str:
    key, on_compute = tpu.section, api_of(tpu) == "compute"
    advice = f"For a stock-out, add {key}.zones, raise {key}.wait_minutes"
    if tpu.flex and on_compute:
        return f"{advice}, or check the preemptible quota: with too little, a Flex-start request just waits."
    if tpu.flex or tpu.reservation:
        return f"{advice}, or remove {key}.{'flex' if tpu.flex else 'reservation'}."
    return f"{advice}, or set {'' if on_compute else 'tpu.queued or '}{key}.fall_back."
