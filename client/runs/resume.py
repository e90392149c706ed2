"""What `run --resume` accepts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tpuline.client.console import print_notes
from tpuline.client.runs.lookup import find_record
from tpuline.client.site import Site
from tpuline.cloud.leasing.by_hand import named_nodes
from tpuline.cloud.log import log
from tpuline.cloud.storage.lock import undisturbed
from tpuline.components.run import read_trials
from tpuline.data.sources import local_files
from tpuline.job import layout
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput
from tpuline.job.reading import JobSource, file_of, overridden, read_job, unknown_keys
from tpuline.job.schema import Job
from tpuline.pipelines.plan import Draft, check_machine, local_sources, refuse_inert_keys, with_code
from tpuline.pipelines.submit import reopen

# The rest of the job shaped the checkpoints.
MAY_CHANGE = ("tpu", "machine", "budget", "gate", "script", "secrets", "include")


def resumed(
    site: Site, run: str, source: JobSource | None, overrides: Sequence[str], replicas: int | None, **fields: object
) -> tuple[Record, int | None]:
    """The reopened record, and the run's replicas. With a job file, the run takes its present code."""
    record = find_record(bucket := site.bucket, run)
    if record.status in ("succeeded", "unchanged"):
        raise BadInput(f"Run {record.run} has ended as {record.status}. To train again, use --force without --resume.")
    if site.is_live(record):
        raise BadInput(f"Run {record.run} is still going. Wait for it, or cancel it.")
    plan = bucket.load(layout.plan(record.plan), Plan)
    if replicas and replicas != (plan.replicas or 1):
        raise BadInput(
            f"Run {record.run} began with {plan.replicas or 1} replicas, and must resume with the same number. "
            "Leave out --replicas."
        )
    changed = _changed_job(record, plan.job, source, overrides)
    job = plan.job.model_copy(update={key: getattr(changed, key) for key in MAY_CHANGE}, deep=True)
    if job.rented != plan.job.rented:
        refuse_inert_keys(job)
    check_machine(job, plan.replicas, named_nodes(bucket, site.deployment))
    draft = Draft(plan.model_copy(update={"job": job}))
    if source and plan.code:
        draft = with_code(draft.plan, file_of(source), _data_files(changed))
        print_notes(draft.notes)
    is_new = (draft.plan.code, job.as_set()) != (plan.code, plan.job.as_set())
    another_script = bool(job.script) and (draft.plan.code, job.script) != (plan.code, plan.job.script)
    trials = read_trials(bucket, record)
    if another_script and trials.winner:
        raise BadInput(f"The sweep of run {record.run} has ended, so other code would not run. Start a new run.")

    def store() -> Record:
        if not bucket.exists(layout.record(record.run)):
            raise BadInput(f"`tpuline prune` has just deleted run {record.run}. Start a new run.")
        if is_new:
            draft.store(bucket)
        if another_script and trials.trials and not trials.best:
            # They failed for the code's sake. The new ones may have other settings, so they start from nothing.
            for trial in (layout.trial(record.run, each.number) for each in trials.trials):
                bucket.delete_folder(layout.checkpoints(trial))
                bucket.delete_folder(layout.run(trial))
            bucket.delete(layout.trials(record.run))
        return reopen(bucket, record.run, draft.digest if is_new else record.plan, another_script, **fields)

    return undisturbed(bucket, store), plan.replicas


def _changed_job(record: Record, stored: Job, source: JobSource | None, overrides: Sequence[str]) -> Job:
    """The job as the file and the overrides now have it."""
    changed = overridden(stored, overrides)
    if fixed := [key for key in _differences(stored, changed) if key not in MAY_CHANGE]:
        raise BadInput(f"--set {fixed[0]}: a resumed run can change only {', '.join(MAY_CHANGE)}. Start a new run.")
    if source:
        changed = read_job(source, overrides)
        if changed.name != stored.name:
            raise BadInput(f"Run {record.run} is of '{stored.name}', not '{changed.name}'. Leave out the job file.")
        if bool(changed.script) != bool(stored.script):
            raise BadInput(f"Only one of run {record.run} and {file_of(source)} has a script. Start a new run.")
        if kept := [key for key in _differences(stored, changed) if key in ("model", "train", "sweep")]:
            log.warning(f"the run keeps its own {' and '.join(kept)} settings, because its checkpoints depend on them.")
    if unknown := ", ".join(".".join(place) for place in unknown_keys(stored)):
        log.warning(f"a newer tpuline planned this run. This one keeps {unknown}, and does not act on it.")
    return changed


def _data_files(job: Job) -> Iterator[Path]:
    for source in local_sources(job.data):
        with suppress(BadInput):  # The run has its dataset, and needs its source no more.
            yield from local_files(source)[1]


def _differences(one: Job, other: Job) -> list[str]:
    before, after = one.as_set(), other.as_set()
    return [key for key in Job.model_fields if before.get(key) != after.get(key)]
