"""What every step is given: the bucket, the plan and the run's record."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.damage import Unreadable, damaged
from tpuline.job.documents.deployment import Deployment
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record, Submission
from tpuline.job.documents.trials import Trials
from tpuline.job.schema import Job


@dataclass
class Run:
    bucket: Bucket
    id: str
    execution: str
    """This pass through the pipeline. Like `id`, it is a valid label value."""
    plan_digest: str
    interrupted: bool = False

    @cached_property
    def plan(self) -> Plan:
        return self.bucket.load(layout.plan(self.plan_digest), Plan)

    @cached_property
    def deployment(self) -> Deployment:
        stored = self.bucket.load(layout.DEPLOYMENT, Deployment)
        # A local run may be kept in a stack's bucket. Its nodes are still the emulator's.
        emulated = os.environ.get("TPULINE_EMULATOR", "") == os.environ.get("TPULINE_API_ENDPOINT")
        if emulated and stored.project != "local":
            from tpuline.cloud.emulator.local import local_deployment

            return local_deployment(self.bucket)
        return stored

    def record(self) -> Record:
        return self.bucket.load(layout.record(self.id), Record)

    def manifest(self) -> Manifest:
        return self.bucket.load(layout.manifest(str(self.record().dataset)), Manifest)

    def model_manifest(self) -> Manifest:
        """The data as the model sees it: after a warm start, with the parent's scaling and vocabularies."""
        return self.bucket.find(layout.inherited_manifest(self.id), Manifest) or self.manifest()

    def trials(self) -> Trials:
        """None of them, unless the job is a sweep that has begun."""
        return self.bucket.find(layout.trials(self.id), Trials) or Trials()

    def trained_job(self) -> Job:
        """The job that made the run's weights: for a sweep, with the winner's settings."""
        best = self.trials().best
        return best.applied_to(self.plan.job) if best else self.plan.job

    def update(self, change: Callable[[Record], object]) -> Record:
        """Change the record, unless another execution has taken the run over."""
        return self.bucket.update(layout.record(self.id), Record, lambda record: self.owns(record) and change(record))

    def interrupt(self) -> None:
        """Stop the step in hand. Only once: a second word of a cancel must not cut its clean-up short."""
        if not self.interrupted:
            self.interrupted = True
            raise KeyboardInterrupt

    def owns(self, record: Record) -> bool:
        return record.execution in (None, self.execution) and self.execution not in record.superseded

    def note(self, **fields: object) -> Record:
        """Set fields of the record."""

        def assign(record: Record) -> None:
            for name, value in fields.items():
                setattr(record, name, value)

        return self.update(assign)

    def tie(self, job_id: str, resource: str, run_page: str) -> None:
        """Note where the pipeline runs, by what its backend has told the step. Only Vertex AI gives a resource name."""
        if resource.startswith("projects/"):
            self.note(submission=Submission(on="vertex", handle=resource))
        elif run_page:
            self.note(submission=Submission(on="kfp", handle=run_page + job_id))

    def warn(self, *sentences: str) -> None:
        """Add to the warnings of the run's summary and report. A resumed step may say the same again."""
        if sentences:
            self.update(lambda record: setattr(record, "warnings", [*dict.fromkeys([*record.warnings, *sentences])]))


def read_trials(bucket: Bucket, record: Record) -> Trials:
    """For showing: those of the run that did the work. A damaged list is only warned of."""
    try:
        return bucket.find(layout.trials(record.same_as or record.run), Trials) or Trials()
    except Unreadable as error:
        log.warning(error)
        return Trials()


def read_records(
    bucket: Bucket, unreadable: Callable[[Unreadable], object] = log.warning, runs: Iterable[str] | None = None
) -> list[Record]:
    """These runs, or every one, the newest first. One that cannot be read hides no other."""
    found, errors = bucket.find_all(map(layout.record, bucket.folders(layout.RUNS) if runs is None else runs), Record)
    for key, record in list(found.items()):
        if key != layout.record(record.run):
            errors.append(damaged(bucket.locate(key), "it names another run"))
            del found[key]
    for error in errors:
        unreadable(error)
    return sorted(found.values(), key=lambda record: record.started, reverse=True)
