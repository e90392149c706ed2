"""What a stack holds, found by label, whatever any record or state file says."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from tpuline.cloud.clock import Clock
from tpuline.cloud.lease import Lease, node_labels
from tpuline.cloud.nodes import ApiError, Busy, Node, Order, id_of, is_queued, zone_of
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


def remove(apis: "Apis", clock: Clock, names: Sequence[str]) -> None:
    """Delete each node, and its deadline. One failure does not spare the others."""
    failures = []
    for name in names:
        lease = Lease(apis, clock, Order(name, "", ""), term=0, allowance=0)
        lease.ordered = True
        if apis.site.queue:
            with suppress(ApiError):
                lease.deadline.adopt()
        try:
            lease.release()
        except TpulineError as error:
            failures.append(f"{id_of(name)} in {zone_of(name)} may still be billing: {error}")
    if failures:
        raise TpulineError("\n".join(failures))
