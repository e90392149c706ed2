"""Serves the emulated TPU and Cloud Tasks APIs on loopback, for as long as one command runs."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from tpuline.cloud.accelerators import ZONES, region_of
from tpuline.cloud.bucket import Bucket
from tpuline.cloud.emulator.faults import parse_faults
from tpuline.cloud.emulator.loopback import QuietHandler, serving
from tpuline.cloud.emulator.processes import alive
from tpuline.cloud.emulator.routes import answer
from tpuline.cloud.emulator.state import invalid, open_state
from tpuline.cloud.emulator.tpu import TpuApi
from tpuline.cloud.emulator.warden import summon
from tpuline.cloud.offline import NO_METADATA
from tpuline.job import layout
from tpuline.job.site import Site


@contextmanager
def serve(home: Path, faults: Iterable[str] = (), replicas: int | None = None) -> Iterator[str]:
    """Yields the endpoint. The faults and the replicas hold for the nodes that start through this server."""
    home, rehearsed = home.absolute(), parse_faults(faults)

    class Handler(QuietHandler):
        def handle_request(self) -> None:
            data = self.rfile.read(int(self.headers.get("content-length") or 0))
            token = self.headers.get("authorization", "").removeprefix("Bearer ")
            with open_state(home) as state:
                api = TpuApi(home, state, rehearsed, replicas)
                api.advance()
                try:
                    status, reply = answer(api, self.command, self.path, json.loads(data or "{}"), token)
                except (LookupError, ValueError) as error:
                    status, reply = 400, invalid(f"Malformed request: {error!r}").body
                summon(home, state)
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = do_PATCH = do_DELETE = handle_request

    with open_state(home) as state:
        summon(home, state)
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    try:
        with (
            serving(Handler) as endpoint,
            patch.dict(os.environ, NO_METADATA, TPULINE_API_ENDPOINT=endpoint, no_proxy=direct),
        ):
            yield endpoint
    finally:
        _dismiss_warden(home)


def _dismiss_warden(home: Path) -> None:
    """An idle warden would end by itself, but only a moment after the command."""
    with open_state(home) as state:
        if state.warden and alive(state.warden) and not state.of_kind("tasks"):
            with suppress(psutil.Error):
                psutil.Process(int(state.warden[0])).kill()
            state.warden = None


def local_site(bucket: Bucket) -> Site:
    project, region = "projects/local", "us-central1"
    site = Site(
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
    )
    bucket.save(layout.SITE, site)
    return site
