"""The train step: lease a machine, hand it the work, follow it, recover, and give it back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tpuline.cloud.catalog.renting import api_of, zones_for
from tpuline.cloud.clock import Clock
from tpuline.cloud.leasing.by_hand import named_nodes
from tpuline.cloud.leasing.fleet import holdings, remove
from tpuline.cloud.leasing.lease import PROVISIONING
from tpuline.cloud.nodes import ApiError, new_order, node_labels
from tpuline.cloud.startup import node_metadata
from tpuline.components import billing
from tpuline.components.monthly import admit
from tpuline.components.run import Run
from tpuline.components.train.decisions import GiveUp, Rent, next_move
from tpuline.components.train.idle import end_idle, setup_of, suits
from tpuline.components.train.memory import what_would_fit
from tpuline.components.train.renter import Renter, ref_of
from tpuline.components.train.winner import choose_winner
from tpuline.job.documents.deployment import DeclaredNode
from tpuline.job.documents.node import OUT_OF_MEMORY
from tpuline.job.documents.receipt import Receipt
from tpuline.job.errors import BadInput, TpulineError, suggest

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
    """Chooses one node after another until the work is done."""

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
        setup = setup_of(self.run.plan, self.disk_gb, self.deployment.project == "local")
        self.renter = Renter(self.run, self.apis, self.clock, self.receipt, setup)

    def train(self) -> None:
        """Returns when the work has finished and no node is leased; raises TpulineError otherwise."""
        rentals, tpu = self.receipt.nodes, self.tpu
        named = named_nodes(self.run.bucket, self.deployment) if tpu.node else {}
        declared = named.get(tpu.node or "")
        for rental in rentals:
            if not rental.released:
                self.renter.settle(rental, wanted=bool(declared and declared.id == rental.node))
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
                raise TpulineError(move.reason + self._memory_advice(move.reason) + self._leftovers())
            if move.delay:
                self.renter.announce(f"no capacity: trying again in {move.delay:.0f} seconds")
                self.clock.sleep(move.delay)
            self._rent(move)

    def _use_idle(self) -> None:
        """Take over a node that the job left. If none will do, they go: they would bill, and hold the quota."""
        offers = self.renter.idle.listed()
        for offer in offers:
            rental, spent = offer.rental, self.receipt.model_copy(deep=True)
            end_idle(spent, offer, self.clock.now())
            allowed = billing.allowance(self.job.budget, spent.nodes, self.renter.price(rental.zone, rental.spot))
            if allowed and suits(offer, self.renter.setup, zones_for(self.tpu), self.clock.now(), allowed.seconds):
                admit(self.run, self.clock.now())
                if self.renter.idle.take(offer):
                    self.renter.take_over(offer, allowed)
                    return
        for offer in filter(self.renter.idle.take, offers):
            self.renter.announce(f"giving back the idle {offer.rental.node}")
            remove(self.apis, self.clock, [ref_of(offer.rental)])
            self.renter.end_idle(offer, self.clock.now())

    def _use_declared(self, name: str, named: dict[str, DeclaredNode]) -> None:
        if name not in named:
            hint = suggest(name, named) if named else "Add it to tpuline:nodes; run `pulumi up`."
            raise BadInput(f"tpu.node: stack '{self.deployment.stack}' declares no node '{name}'. {hint}")
        node = named[name]
        rental = self.renter.claim(node, self._allowance(node.zone, node.tpu.interruptible))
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
        order = replace(order, labels=labels, metadata=self.metadata(order.ref.id))
        self.renter.rent(order, self._allowance(move.zone, move.spot))

    def _allowance(self, zone: str, spot: bool) -> billing.Allowance:
        hourly = self.renter.price(zone, spot)
        if not (allowed := billing.allowance(self.job.budget, self.receipt.nodes, hourly)):
            raise self._over_budget()
        admit(self.run, self.clock.now())  # Again, since a hold lapses during a long check or a laptop's sleep.
        return allowed

    def _over_budget(self) -> OverBudget:
        budget, rentals = self.job.budget, self.receipt.nodes
        hours = sum(rental.billed_seconds for rental in rentals) / 3600
        step = max((rental.progress.checkpoint_step for rental in rentals), default=0)
        return OverBudget(
            f"Stopped before passing the budget: about ${self.receipt.usd:.2f} of ${budget.usd:g} and {hours:.2g} of "
            f"{budget.hours:g} hours are spent{f', with a checkpoint at step {step}' if step else ''}. "
            f"Raise budget.usd or budget.hours, and run again with --resume {self.run.id}."
        )

    def _memory_advice(self, reason: str) -> str:
        if not (OUT_OF_MEMORY.search(reason) and (verdict := self.run.record().verdict)):
            return ""
        last = self.receipt.nodes[-1].progress
        peak = last.peak_bytes if last.device == verdict.device else None
        return f"\n{what_would_fit(self.job, verdict, reason, peak)}"

    def _leftovers(self) -> str:
        """What this stack holds, when a quota is in the way."""
        held = []
        if any(rental.outcome == "quota" for rental in self.receipt.nodes):
            with suppress(ApiError):
                held = [f"{node.ref.id} ({node.status}, {node.ref.zone})" for node in holdings(self.apis, self.clock)]
        return f"\nThis stack holds {', '.join(held)}. `tpuline tpu sweep` deletes what has expired." if held else ""
