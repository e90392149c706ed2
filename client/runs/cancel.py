"""Stops a run, and deletes what it holds."""

import time

from tpuline.client.nodes import delete_idle
from tpuline.client.runs.follow import settle
from tpuline.client.runs.lookup import find_record
from tpuline.client.site import Site
from tpuline.components.index import RunIndex
from tpuline.job import layout
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, listed
from tpuline.pipelines.backend import request_cancel

# Then the nodes are released from here: Vertex AI takes minutes to stop a step, and skips the exit handler.
PATIENCE_SECONDS = 30


def cancel(site: Site, run: str) -> Record:
    record = site.bucket.find(layout.record(layout.slug(run)), Record) or _meant_by(site, run)
    if record.ended is None:
        request_cancel(site.bucket, record, site.backend)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while site.is_live(site.reread(record)) and time.monotonic() < deadline:
            time.sleep(0.5)
        record = settle(site, record)
    return site.reread(record) if delete_idle(site, record.name, record.run) else record


def _meant_by(site: Site, name: str) -> Record:
    """The job's live run; else the newest that may hold a node; else its newest."""
    index = RunIndex(site.bucket)

    def live(records: list[Record]) -> list[Record]:
        return [record for record in records if not record.is_over and not site.has_stopped(record)]

    if not (going := live(open_runs := index.noted_open(name))):
        going = live(open_runs := index.open(name))
    if len(going) > 1:
        runs = listed([record.run for record in going])
        raise BadInput(f"'{name}' has {len(going)} live runs: {runs}. Name the one to cancel.")
    return next(iter(going or open_runs), None) or find_record(site.bucket, name)
