"""Holding one node: the deadline comes before the node, and goes after it."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tpuline.cloud.accelerators import accelerator, region_of
from tpuline.cloud.clock import Clock
from tpuline.cloud.deadline import Deadline
from tpuline.cloud.nodes import (
    ApiError,
    Busy,
    Exists,
    Missing,
    Node,
    Order,
    WrongState,
    full_name,
    id_of,
    is_queued,
    node_of,
    refusal,
)
from tpuline.job.base import digest
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.layout import slug
from tpuline.job.receipt import Outcome
from tpuline.job.site import Site
from tpuline.job.tpu import Tpu

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis

# Limits, in seconds.
ORDERING = 120
PROVISIONING = 1800
UNREADY = 120
RELEASING = 1800

WAITING = ("ACCEPTED", "WAITING_FOR_RESOURCES")
COMING = (*WAITING, "CREATING", "PROVISIONING", "STARTING")
FINAL = ("PREEMPTED", "TERMINATED", "DELETING", "STOPPING", "STOPPED", "FAILED", "SUSPENDING", "SUSPENDED")


class Ended(Exception):
    """An attempt is over."""

    def __init__(self, outcome: Outcome, detail: str = "") -> None:
        self.outcome, self.detail = outcome, detail


def node_labels(stack: str, **owner: str) -> dict[str, str]:
    """Who owns a node: besides the stack, `run`, `execution` and `expires`, or else `declared`."""
    if "declared" in owner:
        owner["declared"] = slug(owner["declared"], 63)
    return {f"tpuline-{key}": value for key, value in {"stack": stack, **owner}.items()}


def declared_id(stack: str, name: str) -> str:
    """The same at every `pulumi up`, so that a node can be found whatever Pulumi's state says."""
    return f"tl-{slug(stack, 20)}-{slug(name, 28)}-{digest(f'{stack}/{name}')[:6]}"


def new_order(site: Site, tpu: Tpu, zone: str, spot: bool, hint: str, queue_seconds: float = 0) -> Order:
    """An order whose name no node has had."""
    if region_of(zone) not in site.subnetworks:
        raise BadInput(
            f"tpu.zones: stack '{site.stack}' has no network in {region_of(zone)}. "
            "Add the job to tpuline:jobs, and run `pulumi up`."
        )
    return Order(
        name=full_name(site.project, zone, f"tl-{slug(hint, 48)}-{secrets.token_hex(4)}", tpu.queued),
        type=tpu.type,
        runtime=tpu.runtime or accelerator(tpu.type).runtime,
        tier=("preemptible" if tpu.preemptible else "spot") if spot else None,
        queue_seconds=queue_seconds,
    )


class Lease:
    """The deadline lies at most `term` seconds ahead, and never lets the node bill for more than `allowance`."""

    def __init__(self, apis: "Apis", clock: Clock, order: Order, term: float, allowance: float) -> None:
        self.apis, self.clock, self.order, self.term, self.allowance = apis, clock, order, term, allowance
        self.name = order.name
        self.deadline = Deadline(apis, order.name)
        self.on_renewal: Callable[[float], None] = lambda due: None
        """Told of each new deadline before it is made."""
        self.asked = self.billed_from = clock.now()
        """The last moment at which the node had surely not begun to bill."""
        self.billed_until: float | None = None
        """When it had surely stopped."""
        self.seen_ready = 0.0
        """The last moment at which it surely billed."""
        self.ordered = False
        """Whether the node may exist."""
        self._operation: str | None = None
        self._unanswered = False
        """Whether an order may still be on its way, with no sign of its node so far."""
        self._renew_at = 0.0

    @property
    def end(self) -> float:
        return self.billed_from + self.allowance

    def acquire(self) -> None:
        """Wait until the node is ready, or raise Ended."""
        self._place()
        provisioning = self.clock.now()
        while True:
            self._renew()
            now = self.clock.now()
            with suppress(Busy):
                state = self._arrival()
                if state == "READY":
                    self.seen_ready = now
                    return
                if state in COMING:
                    self.billed_from = now
                if state in WAITING:
                    provisioning = now
                    if now > self.asked + self.order.queue_seconds:
                        raise Ended("stockout", f"The queue gave no capacity in {now - self.asked:.0f} seconds.")
            if now > provisioning + PROVISIONING:
                raise Ended("lost", f"The node was not ready after {PROVISIONING // 60} minutes.")
            self.pause()

    def check(self) -> Node | None:
        """Renew, and look at the node if the API answers. Raises Ended once it is lost."""
        self._renew()
        try:
            node = self.apis.get(node_of(self.name))
        except Busy:
            return None
        now = self.clock.now()
        if node and node.state == "READY":
            self.seen_ready = now
        elif not node or node.state in FINAL or now > self.seen_ready + UNREADY:
            raise self._loss(node)
        return node

    def release(self) -> None:
        """Returns once the node is surely gone. Otherwise it raises, and leaves the deadline in place."""
        since = self.clock.now()
        trouble = "it is still listed"
        while self.ordered:
            try:
                if self._dispose():
                    break
            except (Busy, WrongState) as error:
                trouble = str(error)
            if self.clock.now() > since + RELEASING:
                raise TpulineError(f"Could not give back {id_of(self.name)}: {trouble}. Run `tpuline tpu sweep`.")
            self.clock.pause(since)
        self._stopped_billing()
        self._let_go()

    def pause(self) -> None:
        self.clock.pause(self.asked, at_most=self.term / 8)

    def _place(self) -> None:
        while True:
            try:
                self._extend()
                return self._order()
            except Busy as error:
                if self.clock.now() > self.asked + ORDERING:
                    raise Ended("lost", str(error)) from error
            self.pause()

    def _order(self) -> None:
        unsure, self.ordered, self._unanswered = self.ordered, True, True
        try:
            self._operation = self.apis.create(self.order)
        except Exists:
            pass  # An earlier call arrived, and its reply did not.
        except Busy:
            raise
        except ApiError as error:
            if not (unsure and self.apis.get(self.name)):
                self.ordered, self._unanswered = False, unsure
                raise self._refusal(str(error)) from error
        self._unanswered = False

    def _renew(self) -> None:
        if self.clock.now() > self.deadline.due > 0:
            raise Ended("lost", "The node's deadline passed before it could be renewed.")
        with suppress(Busy):
            self._extend()

    def _extend(self) -> None:
        now = self.clock.now()
        if now >= self._renew_at:
            due = min(now + self.term, self.end)
            self.on_renewal(due)
            self._move_deadline(due)
            self._renew_at = now + max((due - now) / 4, 1)

    def _move_deadline(self, due: float) -> None:
        self.deadline.move(due)

    def _arrival(self) -> str:
        if error := self._outcome():
            raise self._refusal(error)
        found = self.apis.get(self.name)
        if found and found.state == "ACTIVE":
            found = self.apis.get(node_of(self.name))
        if found and found.state == "FAILED":
            raise self._refusal(found.detail or "The request could not be fulfilled.")
        if found and found.state not in FINAL:
            return found.state
        if self._operation and not (found and found.state in ("PREEMPTED", "TERMINATED")):
            return "CREATING"  # The operation will say why.
        raise self._loss(found) if found else Ended("stockout", "The request was accepted, and no node came of it.")

    def _outcome(self) -> str | None:
        """The error of the operation that brings the node, once, when it has ended."""
        try:
            error = self.apis.result(self._operation) if self._operation else None
        except Missing:
            error = ""  # Old operations are forgotten.
        if error is not None:
            self._operation = None
        return error

    def _refusal(self, message: str) -> Ended:
        self.billed_from = self.billed_until = self.clock.now()
        return Ended(refusal(message), message)

    def _loss(self, node: Node | None) -> Ended:
        state = node.state if node else "gone"
        # Google deletes a queued request's node when it preempts it.
        preempted = state == "PREEMPTED" or (is_queued(self.name) and self.order.tier)
        detail = f"The node is {state}. {node.detail if node else ''}".strip()
        return Ended("preempted" if preempted else "lost", detail)

    def _dispose(self) -> bool:
        """One move towards having no node; true when there is none."""
        now = self.clock.now()
        found = self._look()
        if found is None:
            # While its operation runs, the node may yet appear.
            settled = self._operation is None
            self._outcome()
            return settled
        if found.state in COMING and self.billed_until is None and not self.seen_ready:
            self.billed_from = now
        if found.state != "DELETING":
            with suppress(Missing):
                self.apis.delete(self.name)
        self._stopped_billing()
        return False

    def _look(self) -> Node | None:
        found = self.apis.get(self.name)
        if found:
            self._unanswered = False
            if found.state in ("READY", "ACTIVE"):
                self.seen_ready = self.clock.now()
        return found

    def _stopped_billing(self) -> None:
        self.billed_until = self.billed_until or self.clock.now()

    def _let_go(self) -> None:
        # The name is never used again, so a task that stays behind can do no harm.
        if not self._unanswered:
            with suppress(ApiError):
                self.deadline.cancel()
