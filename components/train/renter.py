"""A run's hold on each of its nodes, and the receipt that it keeps of them."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tpuline.cloud.catalog.renting import hourly_price
from tpuline.cloud.clock import Clock, moment
from tpuline.cloud.leasing.declared import Claim, Declared
from tpuline.cloud.leasing.fleet import retrying
from tpuline.cloud.leasing.lease import Lease
from tpuline.cloud.leasing.tenancy import Existing, Ordered, Tenancy
from tpuline.cloud.nodes import ApiError, NodeRef, Order, ref_for
from tpuline.components import billing
from tpuline.components.run import Run
from tpuline.components.train.attempt import Attempt, Channel
from tpuline.components.train.idle import LEAST_SECONDS, IdleNodes, Offer, end_idle
from tpuline.job.documents.deployment import DeclaredNode
from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.documents.record import Record
from tpuline.job.errors import TpulineError

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


@dataclass
class Renter:
    run: Run
    apis: "Apis"
    clock: Clock
    receipt: Receipt
    setup: str = ""
    """Names the kind of node that the job asks for."""

    def __post_init__(self) -> None:
        self.job, self.deployment = self.run.plan.job, self.run.deployment
        self.tpu = self.job.rented
        self.idle = IdleNodes(self.run.bucket, self.deployment.stack, self.job.name)

    def rent(self, order: Order, allowed: billing.Allowance) -> Rental:
        rental = self._open(order.ref, order.type, order.interruptible)
        rental.flex, rental.reservation = order.tier == "flex", order.reservation
        return self._hold(rental, Ordered(self.apis, order), allowed)

    def take_over(self, offer: Offer, allowed: billing.Allowance) -> Rental:
        left = offer.rental
        rental = self._open(ref_of(left), left.type, left.spot)
        rental.flex, rental.reservation, rental.time_limit = left.flex, left.reservation, left.time_limit
        rental.reused = True
        return self._hold(rental, self._tenancy(rental), allowed, offer)

    def claim(self, node: DeclaredNode, allowed: billing.Allowance) -> Rental:
        rental = self._open(ref_for(node.tpu, node.zone, node.id), node.tpu.type, node.tpu.interruptible)
        rental.declared = True
        return self._hold(rental, self._tenancy(rental), allowed)

    def settle(self, rental: Rental, wanted: bool = False) -> None:
        """Close a rental that a killed step left open. A wanted node that was still at work is left as it is."""
        lease = Lease.adopt(self._tenancy(rental), self.clock)
        # The node worked on until its deadline, and may have got to the end.
        finished = Attempt(lease, Channel(self.run, rental), rental, self.announce).has_finished()
        rental.outcome = rental.outcome or ("finished" if finished else "abandoned")
        if not (wanted and rental.outcome == "abandoned"):
            lease.release()
            rental.billed_from = max(rental.billed_from, lease.seen_waiting)
        self._close(rental, lease)

    def end_idle(self, offer: Offer, now: float) -> None:
        end_idle(self.receipt, offer, now)  # A resumed run may have left the node itself.
        self.idle.end(offer, now)

    def price(self, zone: str, spot: bool) -> float:
        return hourly_price(self.tpu, self.job.budget, zone, spot)

    def announce(self, activity: str) -> Record:
        self.receipt.activity = activity
        billing.total(self.receipt)
        if not self.run.owns(record := self.run.note(receipt=self.receipt)):
            raise TpulineError(f"Run {self.run.id} has been resumed elsewhere.")
        return record

    def _open(self, ref: NodeRef, kind: str, spot: bool) -> Rental:
        return Rental(
            node=ref.id,
            zone=ref.zone,
            api=ref.provider,
            queued=ref.kind == "request",
            type=kind,
            spot=spot,
            execution=self.run.execution,
            hourly_usd=self.price(ref.zone, spot),
            requested=moment(self.clock.now()),
        )

    def _hold(self, rental: Rental, tenancy: Tenancy, allowed: billing.Allowance, offer: Offer | None = None) -> Rental:
        """Put the work to one node, and then give that back or leave it idle."""
        lease = Lease(tenancy, self.clock, self.tpu.lease_seconds, allowed.seconds)
        channel = Channel(self.run, rental)

        def tell(activity: str) -> Record:
            rental.billed_from, rental.billed_until = lease.billed_from, lease.billed_until or self.clock.now()
            return self.announce(activity)

        def before_renewal(due: float) -> None:
            # On record first: if this process is killed, the next knows what to look for, and the most it can cost.
            rental.deadline = due
            if tell(self.receipt.activity).failure and not rental.outcome:
                self.run.interrupt()  # The run was cancelled, so no node may be rented or kept.

        def on_ready() -> None:
            if offer:
                self.end_idle(offer, lease.billed_from)
            elif lease.provider.enforces_time_limit(rental.flex):
                rental.time_limit = lease.end

        lease.on_renewal = before_renewal
        self.receipt.nodes.append(rental)
        waits = rental.queued or rental.flex
        verb = "taking over" if offer else "waiting for" if waits else "renting"
        self.receipt.activity = f"{verb} a {rental.type} in {rental.zone}"
        stall_minutes, left = self.tpu.stall_minutes or (60 if self.job.script else 10), False
        try:
            ended = Attempt(lease, channel, rental, tell).run(60 * stall_minutes, allowed.notice, on_ready)
            rental.outcome, rental.detail = ended.outcome, ended.detail
            if not (left := self._leave_idle(rental, lease)):
                tell(ended.outcome + (f": giving back {rental.node}" if rental.ready else f" in {rental.zone}"))
        except TpulineError as error:
            if not rental.outcome:
                rental.outcome, rental.detail = "failed", str(error)
            raise
        finally:
            rental.outcome = rental.outcome or "cancelled"
            if not left:
                rental.released = None
                lease.release()
                rental.billed_from = lease.billed_from
                self._close(rental, lease)
        if left:
            # Only now: once another run can take the node, nothing of this one may touch it.
            self.idle.add(Offer(run=self.run.id, rental=rental, setup=self.setup))
        if offer and not rental.ready:
            self.end_idle(offer, rental.billed_until)
        return rental

    def _leave_idle(self, rental: Rental, lease: Lease) -> bool:
        """Whether the node now waits for the next run, under one deadline that the budget pays for."""
        now = self.clock.now()
        until = min(now + 60 * self.tpu.idle_minutes, lease.end, rental.time_limit or lease.end)
        if rental.declared or rental.outcome not in ("finished", "failed") or until < now + LEAST_SECONDS:
            return False
        rental.billed_from, rental.billed_until = lease.billed_from, until
        rental.deadline = max(rental.deadline, until)
        if self.announce(f"{rental.outcome}: keeping {rental.node} for the next run").failure:
            return False  # The run was cancelled.
        Channel(self.run, rental).withdraw()
        try:
            retrying(self.clock, partial(lease.deadline.move, until))
        except ApiError:
            return False
        rental.released, rental.idle_until, rental.deadline = moment(self.clock.now()), until, until
        self.announce("")
        return True

    def _close(self, rental: Rental, lease: Lease) -> None:
        Channel(self.run, rental).withdraw()
        rental.released, rental.idle_until = moment(self.clock.now()), None
        billing.close(rental, lease.billed_until or self.clock.now(), lease.seen_ready)
        self.announce("")

    def _tenancy(self, rental: Rental) -> Tenancy:
        """Of a node that is not ordered anew."""
        if not rental.declared:
            return Existing(self.apis, ref_of(rental), rental.spot)
        claim = Claim(self.run.bucket, self.clock, rental.node, self.run.id, rental.execution)
        return Declared(self.apis, ref_of(rental), claim, self.tpu.after)


def ref_of(rental: Rental) -> NodeRef:
    return NodeRef(rental.api, rental.zone, rental.node, "request" if rental.queued else "node")
