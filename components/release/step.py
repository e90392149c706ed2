"""The exit handler: delete whatever the run still holds, and confirm it by listing."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from tpuline.cloud.clock import Clock, moment
from tpuline.cloud.leasing.fleet import Fleet, holdings, remove
from tpuline.cloud.nodes import ApiError, Node, dataflow_prefix
from tpuline.components.run import Run
from tpuline.components.train.renter import Renter
from tpuline.job.base import now
from tpuline.job.documents.receipt import Listing
from tpuline.job.errors import TpulineError

if TYPE_CHECKING:
    from tpuline.cloud.clients import Apis


def release(run: Run) -> str:
    try:
        return _release_nodes(run)
    finally:
        _cancel_dataflow(run)


def _release_nodes(run: Run) -> str:
    # A request is on record before it is made, so with none there is nothing to look for.
    if not run.record().receipt.nodes:
        run.note(listing=Listing(time=now(), zones=[]))
        return "nothing was rented"

    from tpuline.cloud.clients import Apis

    left = clear(run, Apis(run.deployment), Clock())
    if idle := [rental.node for rental in run.record().receipt.nodes if rental.is_idle(time.time())]:
        return f"{', '.join(idle)} waits for the next run"
    return f"another execution holds {', '.join(left)}" if left else "no node left"


def clear(run: Run, apis: "Apis", clock: Clock) -> list[str]:
    """Returns what is left: the nodes of a later execution, if one has taken the run over."""
    record = run.record()
    rentals, current = record.receipt.nodes, run.owns(record)
    places = sorted({(rental.zone, rental.api) for rental in rentals})
    zones = sorted({zone for zone, _ in places})

    def look() -> list[Node]:
        found = holdings(apis, clock, places, run=run.id)
        # One that was left idle has a deadline, and may be another run's by now.
        passed_on = {rental.node for rental in run.record().receipt.nodes if rental.idle_until}
        found = [node for node in found if node.ref.id not in passed_on]
        # A declared or reused node does not carry this run's label.
        others = [r.node for r in rentals if r.is_idle(clock.now()) or ((r.declared or r.reused) and not r.released)]
        left = [node.ref.id for node in found] + others
        run.note(listing=Listing(time=moment(clock.now()), zones=zones, left=left))
        return found

    try:
        for rental in rentals:
            if current and not rental.released:
                Renter(run, apis, clock, record.receipt).settle(rental)
    finally:
        found = look()
    # Asked after the listing, so that no node in it can be a later execution's.
    current = run.owns(run.record())
    if ours := [node.ref for node in found if current or node.labels.get("tpuline-execution") == run.execution]:
        remove(apis, clock, ours)
        found = look()
    # Last, as the queue may have to wake. A run that got no node has most likely waited for it already.
    if any(rental.ready for rental in rentals):
        with suppress(ApiError):
            Fleet(apis, clock).drop_spent_deadlines()
    return [node.ref.id for node in found]


def _cancel_dataflow(run: Run) -> None:
    """A convert step that was killed leaves its job running."""
    data, record = run.plan.job.data, run.record()
    converted = record.dataset and run.owns(record)
    if converted or not data or data.engine != "beam":
        return
    if not run.deployment.bucket.startswith("gs://") or run.deployment.region not in run.deployment.subnetworks:
        return  # No job could start there.
    from google.api_core.exceptions import GoogleAPIError

    from tpuline.cloud.rest import Rest

    project, region, rest = run.deployment.project, run.deployment.region, Rest()
    jobs = f"v1b3/projects/{project}/locations/{region}/jobs"
    try:
        for job in rest.listing("dataflow", jobs, "jobs", filter="ACTIVE"):
            if job["name"].startswith(dataflow_prefix(run.execution)) and job["currentState"] != "JOB_STATE_CANCELLING":
                rest.ask("dataflow", f"{jobs}/{job['id']}", {"requestedState": "JOB_STATE_CANCELLED"}, "PUT")
    except GoogleAPIError as error:
        raise TpulineError(
            f"A Dataflow job may still be billing: {error} See `gcloud dataflow jobs list --status=active "
            f"--project={project} --region={region}`."
        ) from None
