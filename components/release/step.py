"""The exit handler: delete whatever the run still holds, and confirm it by listing."""

from typing import TYPE_CHECKING

from tpuline.cloud.clock import Clock, moment
from tpuline.cloud.holdings import holdings, remove
from tpuline.cloud.nodes import Node
from tpuline.components.run import Run
from tpuline.components.train.controller import Controller
from tpuline.job.base import now
from tpuline.job.receipt import Listing

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


def release(run: Run) -> str:
    # A request is on record before it is made, so with none there is nothing to look for.
    if not run.record().receipt.nodes:
        run.note(listing=Listing(time=now(), zones=[]))
        return "nothing was rented"

    from tpuline.cloud.clients import Apis

    left = clear(run, Apis(run.site), Clock())
    return f"another execution holds {', '.join(left)}" if left else "no node left"


def clear(run: Run, apis: "Apis", clock: Clock) -> list[str]:
    """Returns what is left: the nodes of a later execution, if one has taken the run over."""
    record = run.record()
    rentals, current = record.receipt.nodes, run.owns(record)
    zones = sorted({rental.zone for rental in rentals})

    def look() -> list[Node]:
        found = holdings(apis, clock, zones, run=run.id)
        # A declared node carries no run's label.
        left = [node.id for node in found] + [r.node for r in rentals if r.declared and not r.released]
        run.note(listing=Listing(time=moment(clock.now()), zones=zones, left=left))
        return found

    try:
        for rental in rentals:
            if current and not rental.released:
                Controller(run, apis, clock, record.receipt).settle(rental)
    finally:
        found = look()
    # Asked after the listing, so that no node in it can be a later execution's.
    current = run.owns(run.record())
    if ours := [node.name for node in found if current or node.labels.get("tpuline-execution") == run.execution]:
        remove(apis, clock, ours)
        found = look()
    return [node.id for node in found]
