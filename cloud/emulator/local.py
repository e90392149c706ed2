"""Serves the emulated TPU, Compute Engine and Cloud Tasks APIs on loopback, for as long as one command runs."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tpuline.cloud.catalog.accelerators import ZONES
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.emulator import tasks
from tpuline.cloud.emulator.loopback import QuietHandler, invalid, serving
from tpuline.cloud.emulator.machines import MACHINE, spare
from tpuline.cloud.emulator.routes import Cloud
from tpuline.cloud.emulator.service import Faults, parse_faults
from tpuline.cloud.emulator.state import folder, open_state, state_file
from tpuline.cloud.offline import NO_METADATA
from tpuline.cloud.processes import environment, kill_marked
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import DiskFull, explaining_full_disk
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment

TICK = 0.25


@contextmanager
def serve(home: Path, faults: Iterable[str] = (), replicas: int | None = None) -> Iterator[str]:
    """Yields the endpoint. The faults and the replicas hold for the nodes that start through this server."""
    home, rehearsed = home.absolute(), parse_faults(faults)

    class Handler(QuietHandler):
        def handle_request(self) -> None:
            data = self.rfile.read(int(self.headers.get("content-length") or 0))
            token = self.headers.get("authorization", "").removeprefix("Bearer ")
            with open_state(home) as state:
                cloud = Cloud(home, state, rehearsed, replicas)
                cloud.advance()
                try:
                    status, reply = cloud.answer(self.command, self.path, json.loads(data or "{}"), token)
                except (LookupError, ValueError) as error:
                    status, reply = 400, invalid(f"Malformed request: {error!r}").body
                tasks.start_dispatcher(home, state)
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = do_PATCH = do_DELETE = handle_request

    with open_state(home) as state:
        tasks.start_dispatcher(home, state)
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    try:
        with (
            serving(Handler) as endpoint,
            environment(**NO_METADATA, TPULINE_API_ENDPOINT=endpoint, TPULINE_EMULATOR=endpoint, no_proxy=direct),
        ):
            yield endpoint
    finally:
        for name in rehearsed.armed:
            spare(home, name)
        with open_state(home) as state:
            tasks.stop_idle_dispatcher(state)


def dispatch_tasks(home: Path) -> None:
    """Fire each task and time limit when it is due, with or without a server, until none is left."""
    while state_file(home).exists():
        with open_state(home) as state:
            cloud = Cloud(home, state, Faults(), None)
            cloud.advance()
            tasks.dispatch(state, partial(_send, cloud))
            if not state.has_timers() and not any("operation" in change for change in state.pending):
                state.dispatcher = None
                return
        time.sleep(TICK)
    kill_marked(MACHINE, folder(home))  # The home folder was deleted, and its nodes with it.


def _send(cloud: Cloud, method: str, url: str, account: str) -> int:
    return cloud.answer(method, url, {}, account)[0]


def local_deployment(bucket: Bucket) -> Deployment:
    project, region = "projects/local", "us-central1"
    deployment = Deployment(
        stack="local",
        project="local",
        region=region,
        bucket=bucket.url,
        queue=f"{project}/locations/{region}/queues/deadlines",
        pipeline_account="pipeline@local.invalid",
        node_account="node@local.invalid",
        deadline_account="deadline@local.invalid",
        network=f"{project}/global/networks/local",
        subnetworks={name: f"{project}/regions/{name}/subnetworks/local" for name in map(region_of, ZONES)},
        zones=ZONES,
        compute=True,
        indexed=True,
    )
    # TPULINE_BUCKET may name a stack's bucket, whose own runs read the stack's deployment there.
    stored = bucket.find(layout.DEPLOYMENT, Deployment) if bucket.url.startswith("gs://") else None
    if stored is None or stored.project == deployment.project:
        with suppress(DiskFull), explaining_full_disk():  # Such a disk must still let nodes be listed and deleted.
            bucket.save(layout.DEPLOYMENT, deployment)
    return deployment


if __name__ == "__main__":
    dispatch_tasks(Path(sys.argv[1]))
