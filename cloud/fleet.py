"""A stack's nodes as a person sees and handles them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from tpuline.cloud.accelerators import ACCELERATORS, check_tpu, zones_for
from tpuline.cloud.clock import Clock, moment
from tpuline.cloud.deadline import due_time
from tpuline.cloud.holdings import holdings, patiently, remove
from tpuline.cloud.lease import PROVISIONING, Ended, Lease, new_order, node_labels
from tpuline.cloud.nodes import Node, id_of, zone_of
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.job.layout import slug
from tpuline.job.site import Site
from tpuline.job.tpu import Tpu

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis

MAX_HOURS = 7 * 24


@dataclass(frozen=True)
class Holding:
    """A node or a queued request."""

    name: str
    id: str
    zone: str
    type: str
    spot: bool
    state: str
    hourly_usd: float | None
    run: str | None
    declared: str | None
    deadline: datetime | None
    expired: bool
    """Leased, and with no deadline ahead, or older than the most that it was given."""
    orphaned: bool
    """Made by a `pulumi up` whose outputs do not have it."""

    def answers_to(self, name: str) -> bool:
        return name in (self.id, self.run) or slug(name, 63) == self.declared


@dataclass
class Fleet:
    apis: "Apis"
    clock: Clock

    def holdings(self) -> list[Holding]:
        # Nodes first: a node's task is made before it, and so is surely in the later listing.
        nodes = holdings(self.apis, self.clock)
        tasks = patiently(self.clock, self.apis.tasks) if self.apis.site.queue else None
        return [self._describe(node, tasks) for node in sorted(nodes, key=lambda node: node.id)]

    def ready(self, name: str) -> Holding:
        held = self.holdings()
        if not (found := next((holding for holding in held if holding.answers_to(name)), None)):
            hint = suggest(name, [node.declared or node.id for node in held]) if held else "Rent one with `tpu create`."
            raise BadInput(f"Stack '{self.apis.site.stack}' holds no node '{name}'. {hint}")
        if found.state not in ("READY", "ACTIVE"):
            raise TpulineError(f"{found.id} is {found.state}, so it cannot be reached.")
        return found

    def create(self, tpu: Tpu, hours: float) -> Holding:
        """A node with one deadline, which nobody renews."""
        if not 0 < hours <= MAX_HOURS:
            raise BadInput(f"--hours: give more than 0 and at most {MAX_HOURS}.")
        check_tpu(tpu)
        site, seconds, refusals = self.apis.site, hours * 3600, []
        for order in [new_order(site, tpu, zone, tpu.spot, "by-hand") for zone in zones_for(tpu)]:
            labels = node_labels(site.stack, expires=str(int(self.clock.now() + PROVISIONING + seconds)))
            lease = Lease(self.apis, self.clock, replace(order, labels=labels), term=seconds, allowance=seconds)
            try:
                lease.acquire()
            except BaseException as error:
                lease.release()
                if not isinstance(error, Ended):
                    raise
                refusals.append(f"  {zone_of(order.name)}: {error.outcome}: {error.detail}")
            else:
                return self.ready(id_of(order.name))
        raise TpulineError("\n".join([f"Could not rent a {tpu.type}.", *refusals]))

    def delete(self, doomed: Sequence[Holding]) -> None:
        remove(self.apis, self.clock, [holding.name for holding in doomed])

    def _describe(self, node: Node, tasks: dict[str, float] | None) -> Holding:
        declared, expires = node.labels.get("tpuline-declared"), node.labels.get("tpuline-expires", "")
        due, now, kind = due_time(node.name, tasks or {}), self.clock.now(), ACCELERATORS.get(node.type)
        unguarded = tasks is not None and (due is None or due < now)
        return Holding(
            name=node.name,
            id=node.id,
            zone=node.zone,
            type=node.type,
            spot=node.spot,
            state=node.state,
            hourly_usd=kind.hourly(node.zone, node.spot) if kind else None,
            run=node.labels.get("tpuline-run"),
            declared=declared,
            deadline=moment(due) if due else None,
            expired=not declared and (unguarded or (expires.isdecimal() and int(expires) < now)),
            orphaned=bool(declared) and node.id not in {known.id for known in self.apis.site.nodes.values()},
        )


def bare_site(stack: str, project: str) -> Site:
    """Enough to find a stack's nodes by their label."""
    unknown = ("region", "bucket", "queue", "pipeline_account", "node_account", "deadline_account", "network")
    return Site.model_validate({"stack": slug(stack), "project": project} | dict.fromkeys(unknown, ""))
