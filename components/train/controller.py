"""Rents one node after another until the work is done, and keeps the receipt."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tpuline.cloud.clock import Clock, moment
from tpuline.cloud.declared import Claim, DeclaredLease
from tpuline.cloud.holdings import holdings
from tpuline.cloud.lease import PROVISIONING, Lease, new_order, node_labels
from tpuline.cloud.nodes import ApiError, Order, full_name, id_of
from tpuline.components.run import Run
from tpuline.components.train import accounts
from tpuline.components.train.attempt import Attempt
from tpuline.components.train.channel import Channel
from tpuline.components.train.decisions import GiveUp, Rent, allowance, hourly_price, next_move
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.job.receipt import Receipt, Rental
from tpuline.job.record import Record

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


@dataclass
class Controller:
    run: Run
    apis: "Apis"
    clock: Clock
    receipt: Receipt
    metadata: Callable[[str], dict[str, str]] = lambda node: {}

    def __post_init__(self) -> None:
        self.job, self.site = self.run.plan.job, self.run.site

    def train(self) -> None:
        """Returns when the work has finished and no node is held; raises TpulineError otherwise."""
        rentals, tpu = self.receipt.nodes, self.job.tpu
        declared = self.site.nodes.get(tpu.node or "")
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
        name = full_name(self.site.project, rental.zone, rental.node, rental.queued)
        lease = self._lease(Order(name, rental.type, ""), rental, seconds=0)
        # The node worked on until its deadline, and may have got to the end.
        finished = Attempt(lease, Channel(self.run, rental), rental, self._announce).has_finished()
        rental.outcome = rental.outcome or ("finished" if finished else "abandoned")
        if not (wanted and rental.outcome == "abandoned"):
            lease.ordered = True
            with suppress(ApiError):  # The node matters more than its tasks.
                lease.deadline.adopt()
            lease.release()
        self._close(rental, lease)

    def _close(self, rental: Rental, lease: Lease) -> None:
        Channel(self.run, rental).withdraw()
        rental.released = moment(self.clock.now())
        accounts.close(rental, lease.billed_until or self.clock.now(), lease.seen_ready)
        self._announce("")

    def _use_declared(self, name: str) -> None:
        if name not in self.site.nodes:
            hint = suggest(name, self.site.nodes) if self.site.nodes else "Add it to tpuline:nodes; run `pulumi up`."
            raise BadInput(f"tpu.node: stack '{self.site.stack}' declares no node '{name}'. {hint}")
        node = self.site.nodes[name]
        order = Order(full_name(self.site.project, node.zone, node.id), node.tpu.type, "")
        rental = self._attempt(order, Rent(node.zone, node.tpu.interruptible), declared=True)
        kept = self.job.tpu.after == "keep" and rental.outcome in ("hung", "lost")
        # A leased node takes the place of one that this run has used up, but must not bill beside one that is kept.
        used = any(earlier.node == node.id and earlier.ready for earlier in self.receipt.nodes)
        if kept or (rental.outcome == "refused" and not used):
            raise TpulineError(rental.detail)

    def _rent(self, move: Rent) -> None:
        run = self.run
        order = new_order(self.site, self.job.tpu, move.zone, move.spot, run.id, move.queue_seconds)
        expires = self.clock.now() + move.queue_seconds + PROVISIONING + self.job.budget.hours * 3600
        labels = node_labels(self.site.stack, run=run.id, execution=run.execution, expires=str(int(expires)))
        self._attempt(replace(order, labels=labels, metadata=self.metadata(id_of(order.name))), move)

    def _attempt(self, order: Order, move: Rent, declared: bool = False) -> Rental:
        tpu, budget = self.job.tpu, self.job.budget
        hourly = hourly_price(tpu, budget, move.zone, move.spot)
        if not (allowed := allowance(budget, self.receipt.nodes, hourly)):
            raise self._over_budget()
        rental = Rental(
            node=id_of(order.name),
            zone=move.zone,
            type=order.type,
            spot=move.spot,
            queued=tpu.queued and not declared,
            declared=declared,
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
                raise KeyboardInterrupt  # The run was cancelled, and no signal has come to say so.

        lease.on_renewal = before_renewal
        self.receipt.nodes.append(rental)
        self.receipt.activity = f"renting a {order.type} in {move.zone}"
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
        terms = (self.apis, self.clock, order, self.job.tpu.lease_seconds, seconds)
        if not rental.declared:
            return Lease(*terms)
        claim = Claim(self.run.bucket, rental.node, self.run.id, rental.execution)
        return DeclaredLease(*terms, claim, self.job.tpu.after)

    def _announce(self, activity: str) -> Record:
        self.receipt.activity = activity
        accounts.total(self.receipt)
        if not self.run.owns(record := self.run.note(receipt=self.receipt)):
            raise TpulineError(f"Run {self.run.id} has been resumed elsewhere.")
        return record

    def _over_budget(self) -> TpulineError:
        budget, rentals = self.job.budget, self.receipt.nodes
        hours = sum(rental.billed_seconds for rental in rentals) / 3600
        step = max((rental.progress.checkpoint_step for rental in rentals), default=0)
        return TpulineError(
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
