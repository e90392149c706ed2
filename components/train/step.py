"""The train step: lease a machine, hand it the work, follow it, recover, and give it back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tpuline.cloud.accelerators import api_of, hourly_price
from tpuline.cloud.declared import Claim, DeclaredLease
from tpuline.cloud.fleet import holdings
from tpuline.cloud.lease import PROVISIONING, Clock, Lease, moment
from tpuline.cloud.nodes import (
    ApiError,
    Order,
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
from tpuline.components.train.winner import choose_winner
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

    def train(self) -> None:
        """Returns when the work has finished and no node is held; raises TpulineError otherwise."""
        rentals, tpu = self.receipt.nodes, self.tpu
        declared = self.deployment.nodes.get(tpu.node or "")
        for rental in rentals:
            if not rental.released:
                self.settle(rental, wanted=bool(declared and declared.id == rental.node))
        first = len(rentals)
        if tpu.node and not any(r.declared and r.outcome in ("finished", "preempted") for r in rentals):
            self._use_declared(tpu.node)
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
        name = full_name(self.deployment.project, rental.zone, rental.node, rental.queued, rental.api)
        lease = self._lease(Order(name, rental.type, ""), rental, seconds=0)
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
        rental.released = moment(self.clock.now())
        billing.close(rental, lease.billed_until or self.clock.now(), lease.seen_ready)
        self._announce("")

    def _use_declared(self, name: str) -> None:
        if name not in self.deployment.nodes:
            hint = (
                suggest(name, self.deployment.nodes)
                if self.deployment.nodes
                else "Add it to tpuline:nodes; run `pulumi up`."
            )
            raise BadInput(f"tpu.node: stack '{self.deployment.stack}' declares no node '{name}'. {hint}")
        node = self.deployment.nodes[name]
        order = Order(full_name(self.deployment.project, node.zone, node.id), node.tpu.type, "")
        rental = self._attempt(order, Rent(node.zone, node.tpu.interruptible), declared=True)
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
        labels = node_labels(self.deployment.stack, run=run.id, execution=run.execution, expires=str(int(expires)))
        self._attempt(replace(order, labels=order.labels | labels, metadata=self.metadata(id_of(order.name))), move)

    def _attempt(self, order: Order, move: Rent, declared: bool = False) -> Rental:
        tpu, budget = self.tpu, self.job.budget
        hourly = hourly_price(tpu, budget, move.zone, move.spot)
        if not (allowed := billing.allowance(budget, self.receipt.nodes, hourly)):
            raise self._over_budget()
        admit(self.run, self.clock.now())  # Again, since a hold lapses during a long check or a laptop's sleep.
        rental = Rental(
            node=id_of(order.name),
            zone=move.zone,
            type=order.type,
            spot=move.spot,
            queued=is_queued(order.name),
            declared=declared,
            api=api_in(order.name),
            flex=order.tier == "flex",
            reservation=order.reservation,
            execution=self.run.execution,
            hourly_usd=hourly,
            requested=moment(self.clock.now()),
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

        lease.on_renewal = before_renewal
        self.receipt.nodes.append(rental)
        waits = rental.queued or rental.flex
        self.receipt.activity = f"{'waiting for' if waits else 'renting'} a {order.type} in {move.zone}"
        stall_minutes = tpu.stall_minutes or (60 if self.job.script else 10)
        try:
            ended = Attempt(lease, channel, rental, announce).run(60 * stall_minutes, allowed.notice)
            rental.outcome, rental.detail = ended.outcome, ended.detail
            announce(ended.outcome + (f": giving back {rental.node}" if rental.ready else f" in {move.zone}"))
        except TpulineError as error:
            if not rental.outcome:
                rental.outcome, rental.detail = "failed", str(error)
            raise
        finally:
            rental.outcome = rental.outcome or "cancelled"
            lease.release()
            rental.billed_from = lease.billed_from
            self._close(rental, lease)
        return rental

    def _lease(self, order: Order, rental: Rental, seconds: float) -> Lease:
        terms = (self.apis, self.clock, order, self.tpu.lease_seconds, seconds)
        if not rental.declared:
            return Lease(*terms)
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
