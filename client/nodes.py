"""A stack's nodes as commands handle them, with what the bucket knows of each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.job.errors import BadInput, TpulineError

if TYPE_CHECKING:
    from tpuline.client.site import Site
    from tpuline.cloud.leasing.fleet import Fleet, Holding
    from tpuline.job.documents.record import Record
    from tpuline.job.tpu import Tpu


@contextmanager
def open_fleet(site: "Site", project: str | None = None) -> Iterator["Fleet"]:
    from tpuline.cloud.clients import Apis
    from tpuline.cloud.clock import Clock
    from tpuline.cloud.leasing.fleet import Fleet, bare_deployment
    from tpuline.components.train.idle import last_users

    @cache
    def users() -> dict[str, "Record"]:
        with suppress(TpulineError, OSError):  # A bucket out of reach must not keep a node from being deleted.
            return last_users(site.bucket)
        return {}

    if project is None:
        with site.answering():
            yield Fleet(Apis(site.deployment), Clock(), users)
    elif site.stack:
        yield Fleet(Apis(bare_deployment(site.stack, project)), Clock())
    else:
        raise BadInput("--project looks for one stack's label. Name the stack with --stack.")


def rent_by_hand(fleet: "Fleet", tpu: "Tpu", hours: float) -> "Holding":
    """A TPU gets tpuline's agent, so that a job can name it."""
    from tpuline.cloud.leasing.by_hand import note_node
    from tpuline.cloud.startup import node_metadata
    from tpuline.cloud.storage.bundle import pack_tpuline
    from tpuline.cloud.storage.opening import open_bucket
    from tpuline.job import layout
    from tpuline.job.base import digest
    from tpuline.job.documents.deployment import DeclaredNode

    if tpu.section != "tpu":
        return fleet.create(tpu, hours)
    deployment, own = fleet.apis.deployment, pack_tpuline()
    bucket = open_bucket(deployment.bucket)
    if not bucket.exists(key := layout.bundle(digest(own))):
        bucket.write(key, own)
    held = fleet.create(tpu, hours, lambda node: node_metadata(bucket.url, node, digest(own), tpu))
    kept, until = tpu.model_copy(update={"after": "keep"}), held.deadline.timestamp() if held.deadline else None
    note_node(bucket, deployment.stack, DeclaredNode(id=held.id, zone=held.zone, tpu=kept, until=until))
    return held


def delete_nodes(fleet: "Fleet", doomed: Sequence["Holding"]) -> None:
    """An idle one then stops counting against the run that left it."""
    from tpuline.cloud.storage.opening import open_bucket
    from tpuline.components.train.idle import IdleNodes

    fleet.delete(doomed)
    for job, node in [(held.job, held.id) for held in doomed if held.job]:
        idle = IdleNodes(open_bucket(fleet.apis.deployment.bucket), fleet.apis.deployment.stack, job)
        for offer in idle.listed():
            if offer.rental.node == node and idle.take(offer):
                idle.end(offer, fleet.clock.now())


def delete_idle(site: "Site", job: str, run: str | None = None) -> bool:
    """The job's idle nodes, or those that one run left. Whether there were any."""
    from tpuline.components.train.idle import IdleNodes

    idle = IdleNodes(site.bucket, site.deployment.stack, job)
    if offers := [offer for offer in idle.listed() if run in (None, offer.run) and idle.take(offer)]:
        with open_fleet(site) as fleet:
            fleet.users = dict  # Finding them would read every record.
            fleet.delete([held for held in fleet.holdings() if held.id in {offer.rental.node for offer in offers}])
            for offer in offers:
                idle.end(offer, fleet.clock.now())
    return bool(offers)


def script_shell(agent_folder: Path) -> Path:
    from tpuline.trainer.script.shell import SHELL

    return agent_folder / "work" / SHELL
