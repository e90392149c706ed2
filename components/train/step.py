"""The train step: lease a machine, hand it the work, follow it, recover, and give it back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from tpuline.cloud.accelerators import api_of, hourly_price, zones_for
from tpuline.cloud.by_hand import named_nodes
from tpuline.cloud.declared import Claim, DeclaredLease
from tpuline.cloud.fleet import holdings, remove, retrying
from tpuline.cloud.lease import PROVISIONING, Clock, Lease, Takeover, moment
from tpuline.cloud.nodes import (
    ApiError,
    Order,
    Tier,
    api_in,
    full_name,
    id_of,
    is_queued,
    new_order,
    node_labels,
    node_metadata,
)
from tpuline.components.monthly import admit
from tpuline.components.run import Run
from tpuline.components.train import billing
from tpuline.components.train.attempt import Attempt, Channel
from tpuline.components.train.decisions import GiveUp, Rent, next_move
from tpuline.components.train.idle import LEAST_SECONDS, IdleNodes, Offer, end_idle, setup_of, suits
from tpuline.components.train.winner import choose_winner
from tpuline.job.deployment import DeclaredNode
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.job.receipt import Receipt, Rental
from tpuline.job.record import Record

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


def train(run: Run) -> str:
    from tpuline.cloud.clients import Apis

    def metadata(node: str) -> dict[str, str]:
        return node_metadata(run.bucket.url, node, run.plan.tpuline, run.plan.job.rented)

    receipt, apis = run.record().receipt, Apis(run.deployment)
    apis.provider(api_of(run.plan.job.rented)).connect()
    try:
        if not run.trials().winner:  # A resumed run may have come that far.
            disk = verdict.disk if (verdict := run.record().verdict) else None
            Controller(run, apis, Clock(), receipt, metadata, disk.node_gb if disk else 0).train()
    except OverBudget:
        if not run.trials().best:
            raise
    work = "ran" if run.plan.job.script else f"{receipt.steps:,} steps"
    device = f" on {receipt.device}" if receipt.device else ""
    attempts = f", in {receipt.attempts} attempts" if receipt.attempts > 1 else ""
    return work + device + attempts + (f"; {choose_winner(run)}" if run.plan.job.sweep else "")


class OverBudget(TpulineError):
    pass


@dataclass
class Controller:
    """Rents one node after another until the work is done, and keeps the receipt."""

    run: Run
    apis: "Apis"
    clock: Clock
    receipt: Receipt
    metadata: Callable[[str], dict[str, str]] = lambda node: {}
    disk_gb: int = 0
    """The least that the model needs."""

    def __post_init__(self) -> None:
        self.job, self.deployment = self.run.plan.job, self.run.deployment
        self.tpu = self.job.rented
        self.idle = IdleNodes(self.run.bucket, self.deployment.stack, self.job.name)
        self.setup = setup_of(self.run.plan, self.disk_gb)

    def train(self) -> None:
        """Returns when the work has finished and no node is held; raises TpulineError otherwise."""
        rentals, tpu = self.receipt.nodes, self.tpu
        named = named_nodes(self.run.bucket, self.deployment) if tpu.node else {}
        declared = named.get(tpu.node or "")
        for rental in rentals:
            if not rental.released:
                self.settle(rental, wanted=bool(declared and declared.id == rental.node))
        first = len(rentals)
        if tpu.node and not any(r.declared and r.outcome in ("finished", "preempted") for r in rentals):
            self._use_declared(tpu.node, named)
        elif not any(rental.outcome == "finished" for rental in rentals):
            self._use_idle()
            first += any(not rental.ready for rental in rentals[first:])  # A node that was gone is no loss of work.
        while not any(rental.outcome == "finished" for rental in rentals):
            if rentals[first:] and rentals[-1].outcome == "budget":
                raise self._over_budget()
            move = next_move(tpu, rentals[first:], self.clock.now())
            if isinstance(move, GiveUp):
                raise TpulineError(move.reason + self._leftovers())
            if move.delay:
                self._announce(f"no capacity: trying again in {move.delay:.0f} seconds")
                self.clock.sleep(move.delay)
            self._rent(move)

    def settle(self, rental: Rental, wanted: bool = False) -> None:
        """Close a rental that a killed step left open. A wanted node that was still at work is left as it is."""
        lease = self._lease(self._order_of(rental), rental, seconds=0)
        # The node worked on until its deadline, and may have got to the end.
        finished = Attempt(lease, Channel(self.run, rental), rental, self._announce).has_finished()
        rental.outcome = rental.outcome or ("finished" if finished else "abandoned")
        if not (wanted and rental.outcome == "abandoned"):
            lease.ordered = True
            with suppress(ApiError):  # The node matters more than its tasks.
                lease.deadline.adopt()
            lease.release()
            rental.billed_from = max(rental.billed_from, lease.seen_waiting)
        self._close(rental, lease)

    def _close(self, rental: Rental, lease: Lease) -> None:
        Channel(self.run, rental).withdraw()
        rental.released, rental.idle_until = moment(self.clock.now()), None
        billing.close(rental, lease.billed_until or self.clock.now(), lease.seen_ready)
        self._announce("")

    def _use_idle(self) -> None:
        """Take over a node that the job left. If none will do, they go: they would bill, and hold the quota."""
        offers = self.idle.listed()
        for offer in offers:
            rental, spent = offer.rental, self.receipt.model_copy(deep=True)
            end_idle(spent, offer, self.clock.now())
            allowed = billing.allowance(self.job.budget, spent.nodes, self._price(rental.zone, rental.spot))
            if allowed and suits(offer, self.setup, zones_for(self.tpu), self.clock.now(), allowed.seconds):
                admit(self.run, self.clock.now())
                if self.idle.take(offer):
                    self._attempt(self._order_of(rental), Rent(rental.zone, rental.spot), allowed, offer=offer)
                    return
        for offer in filter(self.idle.take, offers):
            self._announce(f"giving back the idle {offer.rental.node}")
            remove(self.apis, self.clock, [self._order_of(offer.rental).name])
            self._end_idle(offer, self.clock.now())

    def _end_idle(self, offer: Offer, now: float) -> None:
        end_idle(self.receipt, offer, now)  # A resumed run may have left the node itself.
        self.idle.end(offer, now)

    def _use_declared(self, name: str, named: dict[str, DeclaredNode]) -> None:
        if name not in named:
            hint = suggest(name, named) if named else "Add it to tpuline:nodes; run `pulumi up`."
            raise BadInput(f"tpu.node: stack '{self.deployment.stack}' declares no node '{name}'. {hint}")
        node, tpu = named[name], named[name].tpu
        order = Order(full_name(self.deployment.project, node.zone, node.id, tpu.waits, api_of(tpu)), tpu.type, "")
        move = Rent(node.zone, tpu.interruptible)
        rental = self._attempt(order, move, self._allowance(move), declared=True)
        kept = self.tpu.after == "keep" and rental.outcome in ("hung", "lost")
        # A leased node takes the place of one that this run has used up, but must not bill beside one that is kept.
        used = any(earlier.node == node.id and earlier.ready for earlier in self.receipt.nodes)
        if kept or (rental.outcome == "refused" and not used):
            raise TpulineError(rental.detail)

    def _rent(self, move: Rent) -> None:
        run = self.run
        order = new_order(self.deployment, self.tpu, move.zone, move.spot, run.id, move.queue_seconds)
        order = replace(order, disk_gb=max(order.disk_gb, self.disk_gb))
        expires = self.clock.now() + move.queue_seconds + PROVISIONING + self.job.budget.hours * 3600
        # A node that later runs may take over has no greatest age.
        age = {} if self.tpu.idle_minutes else {"expires": str(int(expires))}
        labels = order.labels | node_labels(self.deployment.stack, run=run.id, execution=run.execution, **age)
        order = replace(order, labels=labels, metadata=self.metadata(id_of(order.name)))
        self._attempt(order, move, self._allowance(move))

    def _price(self, zone: str, spot: bool) -> float:
        return hourly_price(self.tpu, self.job.budget, zone, spot)

    def _allowance(self, move: Rent) -> billing.Allowance:
        if not (allowed := billing.allowance(self.job.budget, self.receipt.nodes, self._price(move.zone, move.spot))):
            raise self._over_budget()
        admit(self.run, self.clock.now())  # Again, since a hold lapses during a long check or a laptop's sleep.
        return allowed

    def _order_of(self, rental: Rental) -> Order:
        name = full_name(self.deployment.project, rental.zone, rental.node, rental.queued, rental.api)
        tier: Tier | None = "flex" if rental.flex else "spot" if rental.spot else None
        return Order(name, rental.type, "", tier, reservation=rental.reservation)

    def _attempt(
        self, order: Order, move: Rent, allowed: billing.Allowance, declared: bool = False, offer: Offer | None = None
    ) -> Rental:
        rental = Rental(
            node=id_of(order.name),
            zone=move.zone,
            type=order.type,
            spot=move.spot,
            queued=is_queued(order.name),
            declared=declared,
            reused=offer is not None,
            api=api_in(order.name),
            flex=order.tier == "flex",
            reservation=order.reservation,
            execution=self.run.execution,
            hourly_usd=self._price(move.zone, move.spot),
            requested=moment(self.clock.now()),
            time_limit=offer.rental.time_limit if offer else None,
        )
        lease = self._lease(order, rental, allowed.seconds)
        channel = Channel(self.run, rental)

        def announce(activity: str) -> Record:
            rental.billed_from, rental.billed_until = lease.billed_from, lease.billed_until or self.clock.now()
            return self._announce(activity)

        def before_renewal(due: float) -> None:
            # On record first: if this process is killed, the next knows what to look for, and the most it can cost.
            rental.deadline = due
            if announce(self.receipt.activity).failure and not rental.outcome:
                self.run.interrupt()  # The run was cancelled, so no node may be rented or kept.

        def on_ready() -> None:
            if offer:
                self._end_idle(offer, lease.billed_from)
            elif rental.api == "compute" or rental.flex:
                rental.time_limit = lease.end

        lease.on_renewal = before_renewal
        self.receipt.nodes.append(rental)
        waits = rental.queued or rental.flex
        verb = "taking over" if offer else "waiting for" if waits else "renting"
        self.receipt.activity = f"{verb} a {order.type} in {move.zone}"
        stall_minutes, left = self.tpu.stall_minutes or (60 if self.job.script else 10), False
        try:
            ended = Attempt(lease, channel, rental, announce).run(60 * stall_minutes, allowed.notice, on_ready)
            rental.outcome, rental.detail = ended.outcome, ended.detail
            if not (left := self._leave_idle(rental, lease)):
                announce(ended.outcome + (f": giving back {rental.node}" if rental.ready else f" in {move.zone}"))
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
            self._end_idle(offer, rental.billed_until)
        return rental

    def _leave_idle(self, rental: Rental, lease: Lease) -> bool:
        """Whether the node now waits for the next run, under one deadline that the budget pays for."""
        now = self.clock.now()
        until = min(now + 60 * self.tpu.idle_minutes, lease.end, rental.time_limit or lease.end)
        if rental.declared or rental.outcome not in ("finished", "failed") or until < now + LEAST_SECONDS:
            return False
        rental.billed_from, rental.billed_until = lease.billed_from, until
        rental.deadline = max(rental.deadline, until)
        if self._announce(f"{rental.outcome}: keeping {rental.node} for the next run").failure:
            return False  # The run was cancelled.
        Channel(self.run, rental).withdraw()
        try:
            retrying(self.clock, partial(lease.deadline.move, until))
        except ApiError:
            return False
        rental.released, rental.idle_until, rental.deadline = moment(self.clock.now()), until, until
        self._announce("")
        return True

    def _lease(self, order: Order, rental: Rental, seconds: float) -> Lease:
        terms = (self.apis, self.clock, order, self.tpu.lease_seconds, seconds)
        if not rental.declared:
            return Takeover(*terms) if rental.reused else Lease(*terms)
        claim = Claim(self.run.bucket, rental.node, self.run.id, rental.execution)
        return DeclaredLease(*terms, claim, self.tpu.after)

    def _announce(self, activity: str) -> Record:
        self.receipt.activity = activity
        billing.total(self.receipt)
        if not self.run.owns(record := self.run.note(receipt=self.receipt)):
            raise TpulineError(f"Run {self.run.id} has been resumed elsewhere.")
        return record

    def _over_budget(self) -> OverBudget:
        budget, rentals = self.job.budget, self.receipt.nodes
        hours = sum(rental.billed_seconds for rental in rentals) / 3600
        step = max((rental.progress.checkpoint_step for rental in rentals), default=0)
        return OverBudget(
            f"Stopped before passing the budget: about ${self.receipt.usd:.2f} of ${budget.usd:g} and {hours:.2g} of "
            f"{budget.hours:g} hours are spent{f', with a checkpoint at step {step}' if step else ''}. "
            f"Raise budget.usd or budget.hours, and run again with --resume {self.run.id}."
        )

    def _leftovers(self) -> str:
        """What this stack holds, when a quota is in the way."""
        held = []
        if any(rental.outcome == "quota" for rental in self.receipt.nodes):
            with suppress(ApiError):
                held = [f"{node.id} ({node.state}, {node.zone})" for node in holdings(self.apis, self.clock)]
        return f"\nThis stack holds {', '.join(held)}. `tpuline tpu sweep` deletes what has expired." if held else ""
