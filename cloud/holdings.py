"""What a stack holds, found by label, whatever any record or state file says."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from tpuline.cloud.clock import Clock
from tpuline.cloud.lease import Lease, node_labels
from tpuline.cloud.nodes import ApiError, Busy, Node, Order, is_queued
from tpuline.job.errors import TpulineError

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis

Result = TypeVar("Result")

PATIENCE = 120


def patiently(clock: Clock, call: Callable[[], Result]) -> Result:
    since = clock.now()
    while clock.now() < since + PATIENCE:
        with suppress(Busy):
            return call()
        clock.pause(since)
    return call()


def holdings(apis: "Apis", clock: Clock, zones: Sequence[str] = ("-",), **owner: str) -> list[Node]:
    """A queued request stands for its node too, since deleting it deletes both."""
    labels = node_labels(apis.site.stack, **owner).items()
    listed = patiently(clock, lambda: [node for zone in zones for node in apis.listing(zone)])
    ours = sorted((node for node in listed if labels <= node.labels.items()), key=lambda node: is_queued(node.name))
    return list({(node.zone, node.id): node for node in ours}.values())


def expired(node: Node, due: float | None, now: float) -> bool:
    """Whether a leased node should be gone: it has no deadline ahead, or has outlived the most that it was given."""
    if "tpuline-declared" in node.labels:
        return False
    expires = node.labels.get("tpuline-expires", "")
    return due is None or due < now or (expires.isdecimal() and int(expires) < now)


def remove(apis: "Apis", clock: Clock, nodes: Sequence[Node]) -> None:
    """Delete each node, and its deadline. One failure does not spare the others."""
    failures = []
    for node in nodes:
        lease = Lease(apis, clock, Order(node.name, node.type, ""), term=0, allowance=0)
        lease.ordered = True
        with suppress(ApiError):
            lease.deadline.adopt()
        try:
            lease.release()
        except TpulineError as error:
            failures.append(f"{node.id} in {node.zone} may still be billing: {error}")
    if failures:
        raise TpulineError("\n".join(failures))
