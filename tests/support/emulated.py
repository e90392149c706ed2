"""The real clients, and the real train step, against the emulator."""

from contextlib import contextmanager, suppress

from support.node import until
from tpuline.cloud.clients import Apis
from tpuline.cloud.emulator.local import local_deployment, serve
from tpuline.cloud.emulator.machines import MACHINE
from tpuline.cloud.emulator.state import open_state
from tpuline.cloud.nodes import ApiError, NodeRef, Order
from tpuline.cloud.processes import kill_marked
from tpuline.cloud.providers import providers_of
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.components.convert.step import convert
from tpuline.components.outcome import run_step
from tpuline.components.perform import begin
from tpuline.components.release.step import release
from tpuline.components.train.step import train
from tpuline.job import layout
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record

ZONE = "us-west4-a"


@contextmanager
def emulated(home, faults=()):
    """Yields the APIs. What a failing test leaves is powered off, and its deadlines with it."""
    with serve(home, faults):
        apis = Apis(local_deployment(FolderBucket(home)))
        try:
            yield apis
        finally:
            for task in apis.queue.due_times():
                apis.queue.delete(task)
            for instance in resources(home, "instances"):
                with suppress(ApiError):
                    (compute := apis.provider("compute")).delete(compute.parse(instance["name"]))
            kill_marked(MACHINE, home)


def resources(home, *kinds):
    """What the emulator holds, by its own books. By default, all that could cost money or hold quota."""
    with open_state(home) as state:
        kinds = kinds or ("nodes", "queuedResources", "instances", "disks", "tasks")
        return [resource for kind in kinds for resource in state.of_kind(kind)]


def order(node, zone=ZONE, queued=False, kind="v5litepod-1", **fields):
    return Order(NodeRef("tpu", zone, node, "request" if queued else "node"), kind, "v2-alpha-tpuv5-lite", **fields)


def outcome(provider, operation):
    """Its error, or "" for success."""
    until(lambda: provider.result(operation) is not None)
    return provider.result(operation)


def create(apis, order):
    """Returns the outcome."""
    provider = apis.provider(order.ref.provider)
    return outcome(provider, provider.create(order))


def listed(apis, zone="-"):
    return [node for api in providers_of(apis.deployment) for node in apis.provider(api).listing(zone)]


def train_job(job_file, home, nodes=None):
    """Convert, train and release, in this process and with no KFP. Returns the record."""
    bucket = FolderBucket(home)
    record = new_record(bucket, make_plan(job_file, nodes=nodes, force=True))
    run = begin(bucket.url, record.plan, record.run, f"execution-{record.run}")
    for step in (convert, train, release):
        record = run_step(step, run)
    return record


def log_of(home, run):
    bucket = FolderBucket(home)
    return "".join(bucket.read(part.key).decode() for part in bucket.entries(layout.logs(run)))
