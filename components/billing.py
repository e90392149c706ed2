"""Money: how long the budget lets a node run, and the receipt's totals and phases, from its rentals."""

from dataclasses import dataclass
from itertools import pairwise

from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.tpu import Budget

STOP_SECONDS = 120
"""The most time that work gets to take a checkpoint and stop."""
DELETION_SECONDS = 60
"""How long after its deadline a node that nobody saw go is taken to have billed."""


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
    reserve, notice = min(whole / 10, 120), min(whole / 5, STOP_SECONDS)
    usable = min(seconds, 3600 * usd / hourly_usd) - reserve
    return Allowance(usable, notice) if usable > notice + 2 else None


def close(rental: Rental, gone: float, seen_ready: float) -> None:
    """End the bill of a rental whose last moments may not have been seen."""
    due = max(rental.deadline, rental.billed_from)
    rental.billed_until = gone if seen_ready > due else min(gone, due + DELETION_SECONDS)


def total(receipt: Receipt) -> None:
    attempts = [rental for rental in receipt.nodes if rental.ready]
    begun = [rental for rental in attempts if rental.progress.first_step is not None]
    resumed_at = {id(rental): later.progress.first_step for rental, later in pairwise(begun)}
    for rental in receipt.nodes:
        rental.seconds = _phases(rental, resumed_at.get(id(rental)))
        billed = rental.seconds | {"waiting": 0}
        rental.usd = {phase: seconds * rental.hourly_usd / 3600 for phase, seconds in billed.items()}
    receipt.attempts = len(attempts)
    receipt.resumed_from = [step for rental in attempts[1:] if (step := rental.progress.first_step) is not None]
    receipt.train_seconds = sum(rental.progress.train_seconds for rental in attempts)
    receipt.peak_bytes = max((rental.progress.peak_bytes or 0 for rental in attempts), default=0) or None
    receipt.warnings = list(dict.fromkeys(text for rental in attempts for text in rental.progress.warnings))
    if opened := [rental.progress for rental in attempts if rental.progress.device]:
        receipt.device, receipt.replicas = opened[-1].device, opened[-1].replicas
    if begun:
        last = begun[-1].progress
        receipt.steps = last.step
        receipt.engine = last.engine
        if last.engine and receipt.train_seconds:
            receipt.input_wait = sum(rental.progress.input_seconds for rental in attempts) / receipt.train_seconds


def _phases(rental: Rental, resumed_at: int | None) -> dict[str, float]:
    """The billed phases add up to the billed time."""
    left = max(rental.billed_until - rental.released.timestamp(), 0) if rental.idle_until and rental.released else 0
    work, billed = rental.progress, max(rental.billed_seconds - left, 0)
    loop = min(work.train_seconds, billed)
    compilation = min(work.compile_seconds, billed - loop)
    rest = billed - loop - compilation
    startup = min(max(rental.began - rental.billed_from - compilation, 0), rest) if rental.began else rest
    if resumed_at is None:
        resumed_at = work.step if rental.outcome in ("", "finished") else work.checkpoint_step
    taken = work.step - (work.first_step or 0)
    redone = loop * min(max(work.step - resumed_at, 0) / taken, 1) if taken > 0 else 0
    return {
        "waiting": max(rental.billed_from - rental.requested.timestamp(), 0),
        "startup": startup,
        "compilation": compilation,
        "training": loop - redone,
        "redone": redone,
        "idle": rest - startup + left,
    }
