"""Nodes that wait for their job's next run. The run that left one pays for it until another takes it."""

from contextlib import suppress
from hashlib import pbkdf2_hmac

from tpuline.cloud.secrets import from_variables
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components import billing
from tpuline.job import layout
from tpuline.job.base import Part, Stored, digest
from tpuline.job.documents.damage import Unreadable
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.documents.record import Record

LEAST_SECONDS = 5
"""With less before its deadline, a node cannot be taken over in time."""


class Offer(Part):
    run: str
    rental: Rental
    setup: str


class Offers(Stored):
    """A job's idle nodes. Whoever takes one out of here has it alone."""

    offers: list[Offer] = []


class IdleNodes:
    def __init__(self, bucket: Bucket, stack: str, job: str) -> None:
        self.bucket, self.key = bucket, layout.idle(stack, job)

    def listed(self) -> list[Offer]:
        return (self.bucket.find(self.key, Offers) or Offers()).offers

    def add(self, offer: Offer) -> None:
        self.bucket.update(self.key, Offers, lambda stored: stored.offers.append(offer), create=True)

    def take(self, offer: Offer) -> bool:
        """False if another was quicker."""
        taken = False

        def take(stored: Offers) -> None:
            nonlocal taken
            if taken := offer in stored.offers:
                stored.offers.remove(offer)

        self.bucket.update(self.key, Offers, take)
        return taken

    def end(self, offer: Offer, now: float) -> None:
        """Close the bill of the run that left the node."""

        def close(record: Record) -> None:
            end_idle(record.receipt, offer, now)
            if record.listing and offer.rental.node in record.listing.left:
                record.listing.left.remove(offer.rental.node)

        with suppress(FileNotFoundError, Unreadable):
            self.bucket.update(layout.record(offer.run), Record, close)


def end_idle(receipt: Receipt, offer: Offer, now: float) -> None:
    for rental in receipt.nodes:
        if (rental.node, rental.requested) == (offer.rental.node, offer.rental.requested):
            rental.billed_until = min(rental.billed_until, now)
    billing.total(receipt)


def setup_of(plan: Plan, disk_gb: int, emulated: bool) -> str:
    """Names all that is fixed once a node is made, but for its zone. tpuline's bundle holds its packages' pins."""
    keys = {"type", "runtime", "api", "spot", "preemptible", "flex", "reservation", "disk_gb"}
    setup = repr((plan.job.rented.model_dump(include=keys), disk_gb, plan.tpuline, plan.replicas)).encode()
    # A stand-in node has the variables of the command that rented it. A slow hash keeps them from being guessed.
    secrets = from_variables(plan.job.secrets) if emulated else {}
    return digest(pbkdf2_hmac("sha256", ascii(secrets).encode(), setup, 200_000) if secrets else setup)


def suits(offer: Offer, setup: str, zones: list[str], now: float, seconds: float) -> bool:
    """`seconds` is how long the run may use the node. Google's own time limit must leave half of that."""
    rental = offer.rental
    lasts = (rental.idle_until or 0) > now + LEAST_SECONDS and (rental.time_limit or now + seconds) >= now + seconds / 2
    return offer.setup == setup and rental.zone in zones and lasts
