"""The exit handler: delete whatever this execution still holds, and confirm it by listing."""

from tpuline.cloud.clock import Clock
from tpuline.cloud.holdings import holdings, remove
from tpuline.components.run import Run
from tpuline.components.train.controller import Controller
from tpuline.job.base import now
from tpuline.job.receipt import Listing


def release(run: Run) -> str:
    receipt = run.record().receipt
    # A request is on record before it is made, so with none there is nothing to look for.
    if not (zones := sorted({rental.zone for rental in receipt.nodes})):
        run.note(listing=Listing(time=now(), zones=[]))
        return "nothing was rented"

    from tpuline.cloud.clients import Apis

    apis, clock = Apis(run.site), Clock()
    try:
        for rental in receipt.nodes:
            if rental.execution == run.execution and not rental.released:
                Controller(run, apis, clock, receipt).settle(rental)
    finally:
        left = holdings(apis, clock, zones, run=run.id)
        run.note(listing=Listing(time=now(), zones=zones, left=[node.id for node in left]))
    if ours := [node.name for node in left if node.labels.get("tpuline-execution") == run.execution]:
        remove(apis, clock, ours)
        left = holdings(apis, clock, zones, run=run.id)
        run.note(listing=Listing(time=now(), zones=zones, left=[node.id for node in left]))
    return f"another execution holds {', '.join(node.id for node in left)}" if left else "no node left"
