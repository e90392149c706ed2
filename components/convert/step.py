"""The convert step: make the dataset, then decide whether it is worth renting anything."""

import time

from tpuline.cloud.secrets import read_secrets
from tpuline.components.run import Run
from tpuline.data import dataset
from tpuline.data.drift import broken_columns, measure_drift
from tpuline.data.pretrained.source import take_snapshot
from tpuline.job import layout
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan, fingerprint
from tpuline.job.record import Record, Step
from tpuline.job.registry import Registry
from tpuline.job.schema import Job
from tpuline.job.space import extremes, varied
from tpuline.models.tasks import task_of
from tpuline.serving.parent import FROM_NOTHING, as_child_of, find_parent
from tpuline.serving.recovery import loss
from tpuline.serving.versions import propagate, read_registry

PROGRESS_SECONDS = 2


def convert(run: Run) -> str:
    # A resumed run keeps its dataset: its checkpoints belong to that one, whatever the source holds now.
    record = run.record()
    manifest = run.manifest() if record.dataset else _convert_source(run)
    converted = manifest.digest if manifest else None
    name = fingerprint(run.bucket.read(layout.plan(run.plan_digest)), converted)
    run.note(dataset=converted, fingerprint=name)
    run.warn(*map(str, manifest.warnings if manifest else ()))
    job = run.plan.job
    # Read in any case: a damaged registry must stop the run before anything is rented.
    if read_registry(run.bucket, job.name).versions and not run.bucket.exists(layout.registry(job.name)):
        run.warn(loss(run.bucket, job.name))
    if not run.plan.force and (earlier := _earlier_run(run, name)):
        _end_unchanged(run, earlier)
        return f"same data, code and job as run {earlier.run}"
    if manifest is None:
        return "no data to convert"
    if run.plan.job.model:
        _check_fit(run.plan.job, manifest)
    _compare_with_current(run, manifest)
    if not record.receipt.nodes:  # Checkpoints belong to the start that they had.
        _choose_parent(run, manifest)
    counts = ", ".join(f"{count:,} {split}" for split, count in manifest.examples.items())
    return counts + (f"; {manifest.skipped:,} skipped" if manifest.skipped else "")


def _convert_source(run: Run) -> Manifest | None:
    shown = time.monotonic()

    def show(phrase: str) -> None:
        nonlocal shown
        if time.monotonic() - shown > PROGRESS_SECONDS:
            shown = time.monotonic()
            run.update(lambda record: setattr(record.steps.setdefault("convert", Step()), "note", phrase))

    job, snapshot = run.plan.job, None
    if not job.data:
        return None
    if job.model and job.model.pretrained:
        snapshot = take_snapshot(job, run.bucket, read_secrets(run.bucket, job.secrets).get("HF_TOKEN"), show)
    if snapshot:
        run.note(pretrained=snapshot.lineage, snapshot=snapshot.digest)
    return dataset.convert(
        job.data, run.bucket, deployment=run.deployment, progress=show, owner=run.execution, pretrained=snapshot
    )


def _check_fit(job: Job, manifest: Manifest) -> None:
    if not manifest.examples["test"]:
        if manifest.kind == "tfrecords":
            raise BadInput("data.source: no labelled record is left to score the model on. Name some under `test`.")
        raise BadInput("data.split: no example is left to score the model on. Raise data.split.test, or add data.")
    if job.sweep and not manifest.examples["validation"]:
        raise BadInput("sweep: trials are ranked on the validation split, which is empty. Raise data.split.validation.")
    for each in (job, *(varied(job, {key: value}) for key, value in extremes(job))):
        task_of(manifest).check(each)


def _choose_parent(run: Run, manifest: Manifest) -> None:
    job = run.plan.job
    if parent := find_parent(run.bucket, job):
        run.note(parent=parent.version, inherited=parent.datasets)
        run.bucket.save(layout.inherited_manifest(run.id), as_child_of(run.bucket, job.name, parent, manifest))
    elif job.train.start_from:
        run.warn(FROM_NOTHING)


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


def _compare_with_current(run: Run, new: Manifest) -> None:
    job, current = run.plan.job, read_registry(run.bucket, run.plan.job.name).current
    old = run.bucket.find(layout.manifest(current.dataset), Manifest) if current and current.dataset else None
    if not current or not old or old.kind != new.kind:
        return
    drifts = run.note(drift=measure_drift(old, new)).drift
    old_job = (run.bucket.find(layout.plan(current.plan), Plan) or run.plan).job
    sections = [each.data.relocated(lambda _: "") for each in (job, old_job) if each.data]
    opening = f"The data differs from that of version {current.version}, so nothing was rented"
    # Columns that changed because the job's `data` section did are the user's own choice.
    if sections[0] == sections[-1] and (broken := broken_columns(old, new)):
        raise TpulineError(
            f"{opening}: {'; '.join(broken)}. Mend the source or, if that is meant, list the columns in data.features."
        )
    worst = next((drift for drift in drifts if drift.column in (*new.features, *new.targets)), None)
    if worst and worst.distance > job.gate.max_drift:
        raise TpulineError(
            f"{opening}: column '{worst.column}' moved {worst.distance:.1f} standard deviations ({worst.detail}). "
            f"Mend the source or, if that is meant, raise gate.max_drift above {worst.distance:.1f}."
        )
