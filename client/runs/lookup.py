"""Finds the run that a person names."""

import re

from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.index import RunIndex
from tpuline.job import layout
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput, suggest
from tpuline.serving.registry.versions import existing_registry


def find_record(bucket: Bucket, run: str | None) -> Record:
    """The run with this id; else the newest of the job with this name, or of all; or the maker of NAME:VERSION."""
    if run and (record := bucket.find(layout.record(layout.slug(run)), Record)):
        return record
    index, named = RunIndex(bucket), re.fullmatch(r"(.+)[:@]v?(\d{1,9})", str(run))
    if named and not bucket.exists(layout.job_runs(str(run))):
        version = existing_registry(bucket, named[1]).version(int(named[2]))
        if record := bucket.find(layout.record(version.run), Record):
            return record
        place = (
            f"It is a copy of {version.origin}: ask that stack."
            if version.origin
            else "`tpuline models` has its lineage."
        )
        raise BadInput(f"{bucket.url} does not hold the run that made {run}. {place}")
    if record := index.newest(run):
        return record
    if not (records := index.every_record):
        raise BadInput(f"{bucket.url} holds no runs. Start one with `tpuline run`, or give --stack.")
    known = dict.fromkeys([*(record.name for record in records), *(record.run for record in records)])
    raise BadInput(f"{bucket.url} holds no run '{run}'. {suggest(str(run), known)}")
