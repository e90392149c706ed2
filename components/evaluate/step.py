"""The evaluate step: score the export, keep it as a version, and promote it or not."""

import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

from tpuline.components.evaluate import gate
from tpuline.components.evaluate.gate import Decision
from tpuline.components.evaluate.versions import change_registry, model_folder, read_registry, store_model
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.job.manifest import Manifest
from tpuline.job.record import Evaluation, Published
from tpuline.job.registry import Registry, Version
from tpuline.trainer.lean import import_keras

# Decides, given the current version.
Judge = Callable[[Version | None], Decision]


def evaluate(run: Run) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        note = (_evaluate_script if run.plan.job.script else _evaluate_model)(run, Path(scratch))
    run.bucket.write(layout.trained(run.plan.job.name, str(run.record().fingerprint)), run.id.encode())
    return note


def _evaluate_model(run: Run, scratch: Path) -> str:
    import_keras()
    from tpuline.components.evaluate.score import NotComparable, score

    model, manifest = scratch / "new", run.manifest()
    run.bucket.download_folder(layout.export(run.id), model)
    scores = score(model, run.bucket, manifest)
    run.bucket.save(layout.exhibit(run.id), scores.exhibit)
    evaluation = Evaluation(
        metrics={scores.metric: scores.value},
        baseline={scores.metric: scores.baseline},
        baseline_name=scores.baseline_name,
        examples=len(scores.losses),
    )

    def against(current: Version) -> Decision:
        rival = scratch / str(current.version)
        run.bucket.download_folder(model_folder(run.bucket, run.plan.job.name, current.version), rival)
        old = run.bucket.find(layout.manifest(str(current.dataset)), Manifest) if current.baseline else None
        for shared in gate.unseen_by_both(manifest, old) if old else []:
            try:
                ours = scores if shared is manifest else score(model, run.bucket, shared)
                theirs = score(rival, run.bucket, shared)
            except NotComparable:
                continue
            return gate.against_current(ours.losses, theirs.losses, shared.test_start is not None, current.version)
        return Decision(False, f"it shares no test examples with version {current.version}, so compare them yourself")

    def judge(current: Version | None) -> Decision:
        first = gate.against_baseline(scores.metric, scores.value, scores.baseline)
        if not first.promote or current is None:
            return first
        second = against(current)
        return Decision(second.promote, f"{first.reason}, {'and' if second.promote else 'but'} {second.reason}")

    publish(run, model, evaluation, judge)
    return f"{scores.metric} {scores.value:.4g} on {evaluation.examples:,} test examples"


def _evaluate_script(run: Run, scratch: Path) -> str:
    output = layout.output(run.id)
    keys = [entry.key for entry in run.bucket.entries(output)]
    metrics = _reported_metrics(run, f"{output}/metrics.json") if f"{output}/metrics.json" in keys else None
    models = sorted((key.rpartition("/")[0] for key in keys if key.endswith("/saved_model.pb")), key=len)
    evaluation = Evaluation(metrics=metrics or {})
    if metrics is None or not models:
        run.note(evaluation=evaluation)
        return "no version: that takes a SavedModel and a metrics.json"

    def judge(current: Version | None) -> Decision:
        if not all(map(math.isfinite, evaluation.metrics.values())):
            return Decision(False, "metrics.json holds a figure that is not finite")
        if current is None:
            return Decision(True, "it is the first version")
        return gate.as_reported(evaluation.metrics, current.metrics, current.version)

    run.bucket.download_folder(models[0], scratch)
    publish(run, scratch, evaluation, judge)
    return "metrics as the script reports them"


def _reported_metrics(run: Run, key: str) -> dict[str, float]:
    try:
        reported = json.loads(run.bucket.read(key))
        return {name: float(value) for name, value in reported.items() if isinstance(value, int | float)}
    except (ValueError, AttributeError, RecursionError):
        raise TpulineError(f'{run.bucket.locate(key)} must be a JSON object, such as {{"accuracy": 0.97}}.') from None


def publish(run: Run, model: Path, evaluation: Evaluation, judge: Judge) -> None:
    """Add the model as a version and, in the same write, promote it if `judge` agrees."""
    name, record = run.plan.job.name, run.note(evaluation=evaluation)
    # A resumed run may have come this far before.
    earlier = (version for version in read_registry(run.bucket, name).versions if version.run == run.id)
    number = next((version.version for version in earlier), None) or store_model(run.bucket, name, model)

    def add(registry: Registry) -> None:
        # Called again when another run wrote first, so the judgement is always against the true current model.
        if any(version.version == number for version in registry.versions):
            return
        undone = [other for other in registry.rolled_back if registry.version(other).fingerprint == record.fingerprint]
        if undone:
            decision = Decision(False, f"version {undone[0]}, of the same data, code and job, was rolled back")
        else:
            decision = judge(registry.current)
        registry.versions.append(
            Version(
                version=number,
                path=run.bucket.locate(f"{layout.versions(name)}/{number}"),
                run=run.id,
                plan=run.plan_digest,
                dataset=record.dataset,
                code=run.plan.code,
                tpuline=run.plan.tpuline,
                fingerprint=str(record.fingerprint),
                metrics=evaluation.metrics,
                baseline=evaluation.baseline,
                usd=record.receipt.usd,
                reason=decision.reason,
            )
        )
        if decision.promote:
            registry.promote(number)

    registry = change_registry(run.bucket, name, add)
    added = registry.version(number)
    run.note(model=Published(version=number, path=added.path, promoted=added == registry.current, reason=added.reason))
