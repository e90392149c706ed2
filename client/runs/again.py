"""Repeats a stored run from the bucket alone: its job, its code, its dataset and its start."""

from typing import Any

from tpuline.client.runs.lookup import find_record
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.bundle import keys_of
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput
from tpuline.pipelines.plan import Draft
from tpuline.pipelines.submit import new_record

CARRIED_OVER = {"git", "dataset", "data_time", "accepted", "pretrained", "snapshot", "parent", "inherited"}


def repeated(bucket: Bucket, run: str, **fields: Any) -> tuple[Record, int | None]:
    """A new record, and the run's replicas."""
    from tpuline.data.dataset import is_whole

    record = find_record(bucket, run)
    record = find_record(bucket, record.same_as) if record.same_as else record
    plan = bucket.load(layout.plan(record.plan), Plan)
    if plan.job.data and record.steps.keys() <= {"convert", "release"}:
        raise BadInput(f"Run {record.run} did not get past its data, so there is nothing to repeat. Use --resume.")
    manifest = bucket.find(layout.manifest(str(record.dataset)), Manifest)
    needed = [key for name in (plan.tpuline, plan.code) if name for key in keys_of(bucket, name)]
    files = {entry.key for entry in bucket.entries(layout.FILES)}
    lost = [key for key in needed if key not in files and not bucket.exists(key)]
    if plan.job.data and not (manifest and is_whole(manifest, bucket)):
        lost.append(layout.dataset(str(record.dataset)))
    if lost:
        raise BadInput(
            f"{bucket.locate(lost[0])} is gone or damaged, so run {record.run} cannot be repeated. Start a new run."
        )
    draft = Draft(plan.model_copy(update={"force": True}))
    again = new_record(
        bucket, draft, again=record.run, **{name: getattr(record, name) for name in CARRIED_OVER}, **fields
    )
    for place in layout.inherited_manifest, layout.sources:
        if bucket.exists(place(record.run)):
            bucket.write(place(again.run), bucket.read(place(record.run)))
    return again, plan.replicas
