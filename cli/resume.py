"""What `run --resume` accepts."""

from collections.abc import Sequence
from pathlib import Path

from tpuline.cli.output import err
from tpuline.cloud.bucket import Bucket
from tpuline.cloud.lock import undisturbed
from tpuline.job import layout
from tpuline.job.deployment import Deployment
from tpuline.job.errors import BadInput
from tpuline.job.plan import Plan
from tpuline.job.reading import overridden, read_job, unknown_keys
from tpuline.job.record import Record
from tpuline.job.schema import Job
from tpuline.pipelines.plan import Draft, check_machine
from tpuline.pipelines.submit import find_record, is_live, reopen

# The rest of the job shaped the checkpoints.
MAY_CHANGE = ("tpu", "machine", "budget", "gate")


def resumed(
    bucket: Bucket,
    deployment: Deployment,
    run: str,
    job_file: Path | None,
    overrides: Sequence[str],
    replicas: int | None,
    **fields: object,
) -> tuple[Record, int | None]:
    """The reopened record, and the run's replicas. The job is the stored one, but for what it may rent."""
    record = find_record(bucket, run)
    if record.status in ("succeeded", "unchanged"):
        raise BadInput(f"Run {record.run} has ended as {record.status}. To train again, use --force without --resume.")
    if is_live(record, deployment):
        raise BadInput(f"Run {record.run} is still going. Wait for it, or cancel it.")
    plan = bucket.load(layout.plan(record.plan), Plan)
    if replicas and replicas != (plan.replicas or 1):
        raise BadInput(f"Run {record.run} began with {plan.replicas or 1} replicas, and resumes so. Drop --replicas.")
    changed = overridden(plan.job, overrides)
    for key in Job.model_fields:
        if key not in MAY_CHANGE and changed.as_set().get(key) != plan.job.as_set().get(key):
            raise BadInput(f"--set {key}: a resumed run can change only {', '.join(MAY_CHANGE)}. Start a new run.")
    if job_file:
        changed = read_job(job_file, overrides)
        if changed.name != plan.job.name:
            raise BadInput(f"Run {record.run} is of '{plan.job.name}', not '{changed.name}'. Leave out the job file.")
    if unknown := ", ".join(".".join(place) for place in unknown_keys(plan.job)):
        err.print(f"Warning: a newer tpuline planned this run. This one keeps {unknown}, and does not act on it.")
    job = plan.job.model_copy(update={key: getattr(changed, key) for key in MAY_CHANGE}, deep=True)
    check_machine(job, plan.replicas, deployment.nodes)
    draft = Draft(plan.model_copy(update={"job": job}), []) if job.as_set() != plan.job.as_set() else None

    def store() -> Record:
        if not bucket.exists(layout.record(record.run)):
            raise BadInput(f"`tpuline prune` has just deleted run {record.run}. Start a new run.")
        if draft:
            draft.store(bucket)
        return reopen(bucket, record.run, draft.digest if draft else record.plan, **fields)

    return undisturbed(bucket, store), plan.replicas
