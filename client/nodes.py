"""Lists, rents and deletes a stack's nodes, with what the bucket knows of each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from tpuline.client.console import err
from tpuline.client.site import Site
from tpuline.cloud.catalog.machine_types import MACHINE_TYPES
from tpuline.cloud.clock import Clock
from tpuline.cloud.leasing.by_hand import note_node
from tpuline.cloud.leasing.fleet import Fleet, Holding, bare_deployment
from tpuline.cloud.startup import node_metadata
from tpuline.cloud.storage.bundle import pack_tpuline
from tpuline.components.run import read_records
from tpuline.components.train.idle import IdleNodes
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.deployment import DeclaredNode
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.reading import validate
from tpuline.job.tpu import RentedMachine, Tpu

Nodes = dict[str, list[Holding]]
"""Under "nodes", what the stack holds; and under "deleted", what the call has just deleted."""


def list_nodes(site: Site, project: str | None = None) -> Nodes:
    with open_fleet(site, project) as fleet:
        return {"nodes": fleet.holdings()}


def create_node(site: Site, keys: Mapping[str, object], hours: float) -> Nodes:
    """`keys` are those of a job's `tpu` section. A TPU gets tpuline's agent, so that a job can name it."""
    wanted = validate(RentedMachine if keys["type"] in MACHINE_TYPES else Tpu, dict(keys), {(): "tpu create"})
    with open_fleet(site) as fleet:
        if wanted.section != "tpu":
            return {"nodes": [fleet.create(wanted, hours)]}
        bucket, own = site.bucket, pack_tpuline()
        if not bucket.exists(key := layout.bundle(digest(own))):
            bucket.write(key, own)
        held = fleet.create(wanted, hours, lambda node: node_metadata(bucket.url, node, digest(own), wanted))
        kept, until = wanted.model_copy(update={"after": "keep"}), held.deadline.timestamp() if held.deadline else None
        note_node(bucket, site.deployment.stack, DeclaredNode(id=held.id, zone=held.zone, tpu=kept, until=until))
    return {"nodes": [held]}


def delete_nodes(site: Site, names: Sequence[str], project: str | None = None) -> Nodes:
    with open_fleet(site, project) as fleet:
        held = fleet.holdings()
        for name in names:
            if not any(holding.answers_to(name) for holding in held):
                err.print(f"This stack holds no node '{name}'.")
        _delete(site, fleet, doomed := [holding for holding in held if any(map(holding.answers_to, names))])
        return {"deleted": doomed, "nodes": fleet.holdings()}


def sweep_nodes(site: Site, project: str | None = None) -> Nodes:
    with open_fleet(site, project) as fleet:
        _delete(site, fleet, doomed := [holding for holding in fleet.holdings() if holding.expired])
        fleet.drop_spent_deadlines()
        return {"deleted": doomed, "nodes": fleet.holdings()}


def delete_idle(site: Site, job: str, run: str | None = None) -> bool:
    """The job's idle nodes, or those that one run left. Whether there were any."""
    idle = IdleNodes(site.bucket, site.deployment.stack, job)
    if offers := [offer for offer in idle.listed() if run in (None, offer.run) and idle.take(offer)]:
        with open_fleet(site) as fleet:
            fleet.users = dict  # Finding them would read every record.
            fleet.delete([held for held in fleet.holdings() if held.id in {offer.rental.node for offer in offers}])
            for offer in offers:
                idle.end(offer, fleet.clock.now())
    return bool(offers)


@contextmanager
def open_fleet(site: Site, project: str | None = None) -> Iterator[Fleet]:
    """With `project`, the stack's outputs are not read, and its nodes are found by their label alone."""
    from tpuline.cloud.clients import Apis

    if project is None:
        with site.serving_apis():
            yield Fleet(Apis(site.deployment), Clock(), cache(lambda: _last_users(site)))
    elif site.stack:
        yield Fleet(Apis(bare_deployment(site.stack, project)), Clock())
    else:
        raise BadInput("--project looks for one stack's label. Name the stack with --stack.")


def _last_users(site: Site) -> dict[str, Record]:
    """By node. Its labels name only the run that rented it."""
    with suppress(TpulineError, OSError):  # A bucket out of reach must not keep a node from being deleted.
        records = read_records(site.bucket)
        rentals = [(rental, record) for record in records for rental in record.receipt.nodes if rental.ready]
        return {rental.node: record for rental, record in sorted(rentals, key=lambda each: each[0].requested)}
    return {}


def _delete(site: Site, fleet: Fleet, doomed: Sequence[Holding]) -> None:
    """An idle node then stops counting against the run that left it."""
    fleet.delete(doomed)
    for job, node in [(held.job, held.id) for held in doomed if held.job]:
        idle = IdleNodes(site.bucket, site.deployment.stack, job)
        for offer in idle.listed():
            if offer.rental.node == node and idle.take(offer):
                idle.end(offer, fleet.clock.now())
