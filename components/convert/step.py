"""The convert step: make the dataset, then decide whether it is worth renting anything."""

import time

from tpuline.cloud.secrets import read_secrets
from tpuline.components.convert.checks import check_data
from tpuline.components.convert.turns import take_turn
from tpuline.components.run import Run
from tpuline.data.checks.sample import sample_of
from tpuline.data.conversion import Progress
from tpuline.data.pretrained.source import take_snapshot
from tpuline.data.sources import SourceFile
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.card import CARD, Card
from tpuline.job.errors import BadInput
from tpuline.job.manifest import Manifest
from tpuline.job.origin import MAX_LISTED_FILES, SCHEDULE, ReadFile, Sources
from tpuline.job.plan import fingerprint
from tpuline.job.record import Record, Step
from tpuline.job.registry import Registry
from tpuline.job.schema import Job
from tpuline.job.space import extremes, varied
from tpuline.models.inheritance import with_classes_of
from tpuline.models.tasks import task_of
from tpuline.serving import precedent
from tpuline.serving.parent import FROM_NOTHING, as_child_of, find_parent
from tpuline.serving.precedent import Precedent
from tpuline.serving.recovery import loss
from tpuline.serving.slices import slice_columns
from tpuline.serving.versions import propagate, read_registry

PROGRESS_SECONDS = 2
TURN_SECONDS = 2


def convert(run: Run) -> str:
    # A resumed run keeps its dataset: its checkpoints belong to that one, whatever the source holds now.
    record, job, show = run.record(), run.plan.job, _progress(run)
    manifest = run.manifest() if record.dataset else _convert_source(run, show)
    converted = manifest.digest if manifest else None
    # What a script with no `data` reads cannot be seen, so on a schedule it counts as new each time.
    unseen = not job.data and (job.schedule or record.user == SCHEDULE)
    name = fingerprint(run.bucket.read(layout.plan(run.plan_digest)), run.id if unseen else converted)
    run.note(dataset=converted, fingerprint=name)
    run.warn(*map(str, manifest.without_unused_values().warnings if manifest else ()))
    # Read in any case: a damaged registry must stop the run before anything is rented.
    if read_registry(run.bucket, job.name).versions and not run.bucket.exists(layout.registry(job.name)):
        run.warn(loss(run.bucket, job.name))
    while (other := take_turn(run, name)) and not run.plan.force:
        show(f"waiting for run {other}, of the same data, code and job")
        time.sleep(TURN_SECONDS)
    if not run.plan.force and (earlier := _earlier_run(run, name)):
        _end_unchanged(run, earlier)
        return f"same data, code and job as run {earlier.run}"
    if manifest is None:
        return "no data to convert"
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


def _progress(run: Run) -> Progress:
    shown = time.monotonic()

    def show(phrase: str) -> None:
        nonlocal shown
        if time.monotonic() - shown > PROGRESS_SECONDS:
            shown = time.monotonic()
            run.update(lambda record: setattr(record.steps.setdefault("convert", Step()), "note", phrase))

    return show


def _convert_source(run: Run, show: Progress) -> Manifest | None:
    job, snapshot = run.plan.job, None
    if not job.data:
        return None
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


def _earlier_run(run: Run, name: str) -> Record | None:
    key = layout.trained(run.plan.job.name, name)
    trained = layout.slug(run.bucket.read(key).decode(errors="replace")) if run.bucket.exists(key) else run.id
    earlier = run.bucket.find(layout.record(trained), Record) if trained != run.id else None
    return earlier if earlier and _has_its_model(run, earlier) else None


def _has_its_model(run: Run, earlier: Record) -> bool:
    """Whether the version that the run made, if it made one, is still listed and stored."""
    if earlier.model is None:
        return True
    bucket, name, number = run.bucket, run.plan.job.name, earlier.model.version
    registry = bucket.find(layout.registry(name), Registry)
    listed = registry and any((each.version, each.run) == (number, earlier.run) for each in registry.versions)
    return bool(listed and next(bucket.entries(layout.version(name, number)), None))


def _end_unchanged(run: Run, earlier: Record) -> None:
    model, current = earlier.model, read_registry(run.bucket, run.plan.job.name).current
    if model and model.promoted != (current is not None and current.version == model.version):
        model.promoted = not model.promoted
        model.reason = "it was chosen by hand" if model.promoted else "another version has taken its place"
    run.note(status="unchanged", same_as=earlier.run, evaluation=earlier.evaluation, model=model, parent=earlier.parent)
    # Mends a promotion that was killed between the registry and the serving config.
    propagate(run.bucket, run.plan.job.name)
