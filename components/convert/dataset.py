"""The convert step's work on a job's data."""

from tpuline.cloud.secrets import read_secrets
from tpuline.components.convert.checks import check_data
from tpuline.components.run import Run
from tpuline.data.checks.sample import sample_of
from tpuline.data.conversion import Progress
from tpuline.data.pretrained.source import take_snapshot
from tpuline.data.sources import SourceFile
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.card import CARD, Card
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.origin import MAX_LISTED_FILES, ReadFile, Sources
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.job.space import extremes, varied
from tpuline.models.inheritance import with_classes_of
from tpuline.models.tasks import task_of
from tpuline.serving.registry import precedent
from tpuline.serving.registry.parent import FROM_NOTHING, as_child_of, find_parent
from tpuline.serving.registry.precedent import Precedent
from tpuline.serving.registry.versions import read_registry
from tpuline.serving.slices import slice_columns


def convert_source(run: Run, show: Progress) -> Manifest:
    job, snapshot = run.plan.job, None
    secrets = read_secrets(run.bucket, job.secrets)
    if job.model and job.model.pretrained:
        snapshot = take_snapshot(job, run.bucket, secrets.get("HF_TOKEN"), show)
    if snapshot:
        run.note(pretrained=snapshot.lineage, snapshot=snapshot.digest)

    def listed(files: list[SourceFile]) -> None:
        read = [
            ReadFile(name=file.name, address=file.origin or file.address, bytes=file.size, crc32c=file.crc32c)
            for file in files[-MAX_LISTED_FILES:]
        ]
        run.bucket.save(layout.sources(run.id), Sources(count=len(files), files=read))
        run.note(data_time=now())

    served = Precedent.find(run.bucket, job)
    options = {"deployment": run.deployment, "progress": show, "owner": run.execution, "pretrained": snapshot}
    manifest = precedent.convert(job, run.bucket, served, listed=listed, secrets=secrets, **options)
    run.warn(*map(str, served.warnings if served else ()))
    return manifest


def accept_data(run: Run, record: Record, manifest: Manifest, show: Progress) -> str:
    """Stop on data that cannot be trained on, and choose what training starts from. Returns a few words on it."""
    job = run.plan.job
    if job.model:
        _check_fit(job, manifest)
    # A repeated run keeps the start that it was given, and so do checkpoints.
    if not record.again:
        served = Precedent.find(run.bucket, job)
        mended = check_data(run, read_registry(run.bucket, job.name), served, manifest, show) if served else set()
        if not record.receipt.nodes:
            _choose_start(run, manifest, served, mended)
    if any(shard.in_place for shards in manifest.shards.values() for shard in shards):
        sample_of(run.bucket, manifest, show)  # They are the user's, and may be gone by the next run.
    counts = ", ".join(f"{count:,} {split}" for split, count in manifest.examples.items())
    return counts + (f"; {manifest.skipped:,} skipped" if manifest.skipped else "")


def _check_fit(job: Job, manifest: Manifest) -> None:
    if not manifest.examples["test"]:
        if manifest.kind == "tfrecords":
            raise BadInput("data.source: no labelled record is left to score the model on. Name some under `test`.")
        raise BadInput("data.split: no example is left to score the model on. Raise data.split.test, or add data.")
    if job.sweep and not manifest.examples["validation"]:
        raise BadInput("sweep: trials are ranked on the validation split, which is empty. Raise data.split.validation.")
    for each in (job, *(varied(job, {key: value}) for key, value in extremes(job))):
        task_of(manifest).check(each)
    slice_columns(job, manifest)


def _choose_start(run: Run, manifest: Manifest, served: Precedent | None, mended: set[str]) -> None:
    job, seen = run.plan.job, manifest
    if parent := find_parent(run.bucket, job):
        run.note(parent=parent.version, inherited=parent.datasets)
        seen = as_child_of(run.bucket, job.name, parent, manifest)
    elif job.train.start_from:
        run.warn(FROM_NOTHING)
    elif job.model and served and served.same_job:
        card = run.bucket.find(f"{layout.version(job.name, served.version.version)}/{CARD}", Card)
        seen = with_classes_of(card.manifest, manifest, mended) if card else manifest
    if seen == manifest:
        run.bucket.delete(layout.inherited_manifest(run.id))
    else:
        run.bucket.save(layout.inherited_manifest(run.id), seen)
