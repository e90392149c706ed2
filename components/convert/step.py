"""The convert step: make the dataset, then decide whether it is worth renting anything."""

import time
from collections.abc import Callable
from contextlib import suppress

from tpuline.cloud.leasing.deadline import wake_queue
from tpuline.components.convert.turns import take_turn
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.origin import SCHEDULE
from tpuline.job.documents.plan import fingerprint
from tpuline.job.documents.record import Record, Step
from tpuline.job.documents.registry import Registry
from tpuline.job.errors import TpulineError
from tpuline.serving.registry.recovery import loss
from tpuline.serving.registry.versions import propagate, read_registry

PROGRESS_SECONDS = 2
TURN_SECONDS = 2


def convert(run: Run) -> str:
    with suppress(TpulineError):  # The deployment may be unreadable, which is for a later step to say.
        wake_queue(run.deployment)
    # A resumed run keeps its dataset: its checkpoints belong to that one, whatever the source holds now.
    record, job, show = run.record(), run.plan.job, _progress(run)
    manifest = None
    if job.data:  # A script with none is spared these imports, and so half a second of each edit.
        from tpuline.components.convert.dataset import accept_data, convert_source

        manifest = run.manifest() if record.dataset else convert_source(run, show)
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
    return accept_data(run, record, manifest, show)


def _progress(run: Run) -> Callable[[str], None]:
    shown = time.monotonic()

    def show(phrase: str) -> None:
        nonlocal shown
        if time.monotonic() - shown > PROGRESS_SECONDS:
            shown = time.monotonic()
            run.update(lambda record: setattr(record.steps.setdefault("convert", Step()), "note", phrase))

    return show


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
