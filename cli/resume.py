"""What `run --resume` accepts."""

from collections.abc import Sequence
from pathlib import Path

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.errors import BadInput
from tpuline.job.plan import Plan
from tpuline.job.reading import overridden, read_job
from tpuline.job.record import Record
from tpuline.job.site import Site
from tpuline.pipelines.plan import Draft, check_machine
from tpuline.pipelines.submit import find_record, is_live, reopen

# The rest of the job shaped the checkpoints.
MAY_CHANGE = ("tpu", "budget", "gate")


def resumed(
    bucket: Bucket, site: Site, run: str, job_file: Path | None, overrides: Sequence[str], replicas: int | None
) -> tuple[Record, int | None]:
    """The reopened record, and the run's replicas. The job is the stored one, but for what it may rent."""
    record = find_record(bucket, run)
    if record.status in ("succeeded", "unchanged"):
        raise BadInput(f"Run {record.run} has ended as {record.status}. To train again, use --force without --resume.")
    if is_live(record, site):
        raise BadInput(f"Run {record.run} is still going. Wait for it, or cancel it.")
    plan = bucket.load(layout.plan(record.plan), Plan)
    if replicas and replicas != (plan.replicas or 1):
        raise BadInput(f"Run {record.run} began with {plan.replicas or 1} replicas, and resumes so. Drop --replicas.")
    changed = overridden(plan.job, overrides)
    for key in ("name", "data", "model", "train", "script"):
        if getattr(changed, key) != getattr(plan.job, key):
            raise BadInput(f"--set {key}: a resumed run can change only {', '.join(MAY_CHANGE)}. Start a new run.")
    if job_file:
        changed = read_job(job_file, overrides)
        if changed.name != plan.job.name:
            raise BadInput(f"Run {record.run} is of '{plan.job.name}', not '{changed.name}'. Leave out the job file.")
    plan.job = plan.job.model_copy(update={key: getattr(changed, key) for key in MAY_CHANGE})
    check_machine(plan.job, plan.replicas, site.nodes)
    draft = Draft(plan, [])
    draft.store(bucket)
    return reopen(bucket, record.run, draft.digest), plan.replicas
