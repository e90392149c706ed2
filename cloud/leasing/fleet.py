"""What a stack holds, found by label whatever any record or state file says, and how a person handles it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tpuline.cloud.catalog.accelerators import ACCELERATORS, MACHINES
from tpuline.cloud.catalog.renting import check_tpu, zones_for
from tpuline.cloud.clock import Clock, moment
from tpuline.cloud.leasing.deadline import due_time, once_awake, unrelated
from tpuline.cloud.leasing.lease import PROVISIONING, Lease
from tpuline.cloud.leasing.tenancy import Ended, Existing, Ordered
from tpuline.cloud.nodes import BY_HAND, Busy, Node, NodeRef, State, is_by_hand, new_order, node_labels
from tpuline.cloud.providers import providers_of
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.job.layout import slug
from tpuline.job.tpu import Api, Tpu

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis

Result = TypeVar("Result")

RETRY_SECONDS = 120

MAX_HOURS = 7 * 24
WAIT_SECONDS = 3600
"""For Flex-start or a reservation, by hand."""


def retrying(clock: Clock, call: Callable[[], Result]) -> Result:
    return clock.retry(call, lambda error: isinstance(error, Busy), RETRY_SECONDS)


def holdings(apis: "Apis", clock: Clock, places: Sequence[tuple[str, Api]] | None = None, **owner: str) -> list[Node]:
    """`places` are zones, each with whom to ask; by default all. A request stands for its node too."""
    labels = node_labels(apis.deployment.stack, **owner).items()
    asked = [("-", api) for api in providers_of(apis.deployment)] if places is None else places
    listed = retrying(clock, lambda: [node for zone, api in asked for node in apis.provider(api).listing(zone)])
    ours = [node for node in listed if labels <= node.labels.items()]
    requested = {node.ref.machine for node in ours if node.ref.kind == "request"}
    return [node for node in ours if node.ref not in requested]


def remove(apis: "Apis", clock: Clock, refs: Sequence[NodeRef]) -> None:
    """Delete each node, and its deadline. One failure does not spare the others."""
    failures = []
    for ref in refs:
        try:
            Lease.adopt(Existing(apis, ref), clock).release()
        except TpulineError as error:
            failures.append(f"{ref.id} in {ref.zone} may still be billing: {error}")
    if failures:
        raise TpulineError("\n".join(failures))


@dataclass(frozen=True)
class Holding:
    """A node, a queued request or an instance."""

    name: str
    id: str
    zone: str
    type: str
    spot: bool
    flex: bool
    api: Api
    state: str
    hourly_usd: float | None
    run: str | None
    job: str | None
    """Known only for a node that outlasts its runs, and that no stack declares."""
    idle: bool
    declared: str | None
    deadline: datetime | None
    expired: bool
    """Leased, and with no deadline ahead, or older than the most that it was given."""
    orphaned: bool
    """Made by a `pulumi up` whose outputs do not have it."""

    def answers_to(self, name: str) -> bool:
        return name in (self.id, self.run, self.job) or slug(name, 63) == self.declared


@dataclass
class Fleet:
    apis: "Apis"
    clock: Clock
    users: Callable[[], Mapping[str, Record]] = dict
    """The run that last used each node."""

    def holdings(self) -> list[Holding]:
        return [holding for holding, _ in self._survey()]

    def ready(self, name: str) -> Holding:
        held = self._survey()
        for holding, state in held:
            if holding.answers_to(name):
                if state not in (State.READY, State.GRANTED):
                    raise TpulineError(f"{holding.id} is {holding.state}, so it cannot be reached.")
                return holding
        hint = suggest(name, [each.declared or each.id for each, _ in held]) if held else "Rent one with `tpu create`."
        raise BadInput(f"Stack '{self.apis.deployment.stack}' holds no node '{name}'. {hint}")

    def create(self, tpu: Tpu, hours: float, metadata: Callable[[str], dict[str, str]] = lambda node: {}) -> Holding:
        """A node with one deadline, which nobody renews."""
        if not 0 < hours <= MAX_HOURS:
            raise BadInput(f"--hours: give more than 0 and at most {MAX_HOURS}.")
        check_tpu(tpu)
        deployment, seconds, refusals = self.apis.deployment, hours * 3600, []
        wait = WAIT_SECONDS / len(zones_for(tpu)) if tpu.waits else 0
        for order in [new_order(deployment, tpu, zone, tpu.spot, BY_HAND, wait) for zone in zones_for(tpu)]:
            expires = self.clock.now() + wait + PROVISIONING + seconds
            labels = order.labels | node_labels(deployment.stack, expires=str(int(expires)))
            order = replace(order, labels=labels, metadata=metadata(order.ref.id))
            lease = Lease(Ordered(self.apis, order), self.clock, term=seconds, allowance=seconds)
            try:
                lease.acquire()
                if lease.seen_waiting:  # The wait is no part of its hours.
                    retrying(self.clock, partial(lease.deadline.move, lease.end))
            except BaseException as error:
                lease.release()
                if not isinstance(error, Ended):
                    raise
                refusals.append(f"  {order.ref.zone}: {error.outcome}: {error.detail}")
            else:
                return self.ready(order.ref.id)
        raise TpulineError("\n".join([f"Could not rent a {tpu.type}.", *refusals]))

    def delete(self, doomed: Sequence[Holding]) -> None:
        remove(self.apis, self.clock, [self.apis.provider(each.api).parse(each.name) for each in doomed])

    def drop_spent_deadlines(self) -> None:
        """Delete the tasks that have fired and have no node. They would fail for a day, and errors slow a queue."""
        if fired := [task for task, due in self._due_times().items() if not due]:
            for task in unrelated(fired, [node.ref for node in holdings(self.apis, self.clock)]):
                retrying(self.clock, partial(self.apis.queue.delete, task))

    def _due_times(self) -> dict[str, float]:
        return once_awake(self.clock, lambda: retrying(self.clock, self.apis.queue.due_times))

    def _survey(self) -> list[tuple[Holding, State]]:
        # Nodes first: a node's task is made before it, and so is surely in the later listing.
        nodes = sorted(holdings(self.apis, self.clock), key=lambda node: node.ref.id)
        tasks = self._due_times() if nodes and self.apis.deployment.queue else None
        return [(self._describe(node, tasks), node.state) for node in nodes]

    def _describe(self, node: Node, tasks: dict[str, float] | None) -> Holding:
        declared, expires = node.labels.get("tpuline-declared"), node.labels.get("tpuline-expires", "")
        due, now = due_time(node.ref, tasks or {}), self.clock.now()
        kind, flex = ACCELERATORS.get(node.type) or MACHINES.get(node.type), "tpuline-flex" in node.labels
        unguarded = tasks is not None and (due is None or due < now)
        reusable = "tpuline-run" in node.labels and not expires
        user = self.users().get(node.ref.id) if reusable or is_by_hand(node.ref.id) else None
        return Holding(
            name=node.name,
            id=node.ref.id,
            zone=node.ref.zone,
            type=node.type,
            spot=node.spot,
            flex=flex,
            api=node.ref.provider,
            state=node.status,
            hourly_usd=kind.hourly(node.ref.zone, node.spot, flex) if kind else None,
            run=user.run if user and reusable else node.labels.get("tpuline-run"),
            job=user.name if user else None,
            idle=any(each.node == node.ref.id and each.is_idle(now) for each in (user.receipt.nodes if user else ())),
            declared=declared,
            deadline=moment(due) if due else None,
            expired=not declared and (unguarded or (expires.isdecimal() and int(expires) < now)),
            orphaned=bool(declared) and node.ref.id not in {known.id for known in self.apis.deployment.nodes.values()},
        )


def bare_deployment(stack: str, project: str) -> Deployment:
    """Enough to find a stack's nodes by their label."""
    unknown = ("region", "bucket", "queue", "pipeline_account", "node_account", "deadline_account", "network")
    known = {"stack": slug(stack), "project": project, "compute": True}
    return Deployment.model_validate(known | dict.fromkeys(unknown, ""))
