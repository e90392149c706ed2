"""The convert step: make the dataset, then decide whether it is worth renting anything."""

import time

from tpuline.components.convert import dataset
from tpuline.components.convert.drift import broken_columns, measure_drift
from tpuline.components.evaluate.versions import point_serving, read_registry
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan
from tpuline.job.record import Record
from tpuline.job.training import Model

PROGRESS_SECONDS = 2


def convert(run: Run) -> str:
    # A resumed run keeps its dataset: its checkpoints belong to that one, whatever the source holds now.
    record = run.record()
    manifest = run.manifest() if record.dataset else _convert_source(run)
    converted = manifest.digest if manifest else None
    name = fingerprint(run.plan, converted)
    run.note(dataset=converted, fingerprint=name)
    if not run.plan.force and (earlier := _earlier_run(run, name)):
        _end_unchanged(run, earlier)
        return f"same data, code and job as run {earlier.run}"
    if manifest is None:
        return "no data to convert"
    if model := run.plan.job.model:
        _check_fit(model, manifest)
    _compare_with_current(run, manifest)
    counts = ", ".join(f"{count:,} {split}" for split, count in manifest.examples.items())
    return counts + (f"; {manifest.skipped:,} skipped" if manifest.skipped else "")


def fingerprint(plan: Plan, converted: str | None) -> str:
    """Names all that a model depends on. The dataset's name stands for the `data` section."""
    ignored = {"force": True, "job": {"data": True, "schedule": True, "gate": True}}
    return digest(f"{converted} {plan.model_dump_json(exclude=ignored)}")  # type: ignore[arg-type]


def _convert_source(run: Run) -> Manifest | None:
    shown = time.monotonic()

    def show(phrase: str) -> None:
        nonlocal shown
        if time.monotonic() - shown > PROGRESS_SECONDS:
            shown = time.monotonic()
            run.update(lambda record: setattr(record.steps["convert"], "note", phrase))

    data = run.plan.job.data
    return dataset.convert(data, run.bucket, site=run.site, progress=show) if data else None


def _check_fit(model: Model, manifest: Manifest) -> None:
    if not manifest.examples["test"]:
        raise BadInput("data.split: no example is left to score the model on. Raise data.split.test, or add data.")
    if manifest.task == "unlabelled" and manifest.kind == "images" and model.recipe == "cnn":
        raise BadInput("data.source: the images have no labels. Put each class's images in a folder of its own.")
    if manifest.task == "unlabelled" and manifest.image_shape is None:
        raise BadInput(f"data.target: name the column to predict. {suggest('', manifest.features)}")


def _earlier_run(run: Run, name: str) -> Record | None:
    key = layout.trained(run.plan.job.name, name)
    earlier = run.bucket.read(key).decode() if run.bucket.exists(key) else run.id
    return run.bucket.find(layout.record(earlier), Record) if earlier != run.id else None


def _end_unchanged(run: Run, earlier: Record) -> None:
    model, current = earlier.model, read_registry(run.bucket, run.plan.job.name).current
    if model and model.promoted != (current is not None and current.version == model.version):
        model.promoted = not model.promoted
        model.reason = "it was chosen by hand" if model.promoted else "another version has taken its place"
    run.note(status="unchanged", same_as=earlier.run, evaluation=earlier.evaluation, model=model)
    # Mends a promotion that was killed between the registry and the serving config.
    point_serving(run.bucket, run.plan.job.name)


def _compare_with_current(run: Run, new: Manifest) -> None:
    job, current = run.plan.job, read_registry(run.bucket, run.plan.job.name).current
    old = run.bucket.find(layout.manifest(current.dataset), Manifest) if current and current.dataset else None
    if not current or not old or old.kind != new.kind:
        return
    drifts = run.note(drift=measure_drift(old, new)).drift
    old_job = run.bucket.load(layout.plan(current.plan), Plan).job
    sections = [each.data.relocated(lambda _: "") for each in (job, old_job) if each.data]
    opening = f"The data differs from that of version {current.version}, so nothing was rented"
    # Columns that changed because the job's `data` section did are the user's own choice.
    if sections[0] == sections[-1] and (broken := broken_columns(old, new)):
        raise TpulineError(
            f"{opening}: {'; '.join(broken)}. Mend the source or, if that is meant, list the columns in data.features."
        )
    worst = next((drift for drift in drifts if drift.column in (*new.features, new.target)), None)
    if worst and worst.distance > job.gate.max_drift:
        raise TpulineError(
            f"{opening}: column '{worst.column}' moved {worst.distance:.1f} standard deviations ({worst.detail}). "
            f"Mend the source or, if that is meant, raise gate.max_drift above {worst.distance:.1f}."
        )
