"""The evaluate step: score the export, keep it as a version, and promote it or not."""

import json
import math
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.card import SAVED_MODEL
from tpuline.job.errors import TpulineError
from tpuline.job.node import NodeScores
from tpuline.job.origin import GATE
from tpuline.job.record import Evaluation, Published, Record
from tpuline.job.registry import Registry, Version
from tpuline.models.lean import import_keras
from tpuline.serving import gate
from tpuline.serving.gate import Decision
from tpuline.serving.versions import change_registry, read_registry, store_model

# Decides, given the current version.
Judge = Callable[[Version | None], Decision]


def evaluate(run: Run) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        on_the_node = run.bucket.exists(layout.node_scores(run.id))
        way = _evaluate_script if run.plan.job.script else _evaluate_language if on_the_node else _evaluate_model
        note = way(run, Path(scratch))
    if not (record := run.record()).again:
        run.bucket.write(layout.trained(run.plan.job.name, str(record.fingerprint)), run.id.encode())
    return note


def _evaluate_model(run: Run, scratch: Path) -> str:
    import_keras()
    from tpuline.serving.assessment import assess_test_split
    from tpuline.serving.challenger import Challenger
    from tpuline.serving.slices import shown_columns

    job, model = run.trained_job(), scratch / "new"
    run.bucket.download_folder(layout.export(run.id), model)
    challenger = Challenger(run.bucket, job.name, model, run.manifest(), job, run.record().inherited)
    scores = challenger.scores
    run.warn(*challenger.warnings)
    run.bucket.save(layout.figure(run.id), scores.figure)
    by = challenger.slices or shown_columns(challenger.manifest)
    if assessment := assess_test_split(model, run.bucket, challenger.manifest, by):
        run.bucket.save(layout.assessment(run.id), assessment)
    evaluation = Evaluation(
        metrics={name: each.value for name, each in scores.measures.items()},
        baseline=challenger.baseline,
        baseline_name=scores.baseline_name,
        examples=len(scores.losses),
    )
    publish(run, model, evaluation, lambda current: challenger.judge(current, job.gate.on_new_data))
    return f"{scores.metric} {scores.value:.4g} on {evaluation.examples:,} test examples"


def _evaluate_language(run: Run, scratch: Path) -> str:
    import_keras()
    from tpuline.serving.language import LanguageChallenger

    job, model, manifest = run.plan.job, scratch / "new", run.manifest()
    run.bucket.download_folder(layout.export(run.id), model)
    scores = run.bucket.load(layout.node_scores(run.id), NodeScores)
    challenger = LanguageChallenger(run.bucket, job.name, model, manifest, scores, run.record().inherited)
    run.warn(*challenger.warnings)
    run.bucket.save(layout.figure(run.id), challenger.figure())
    evaluation = Evaluation(
        metrics={"loss": scores.loss},
        baseline={"loss": scores.untuned},
        baseline_name="the untuned model",
        examples=manifest.examples["test"],
    )
    publish(run, model, evaluation, lambda current: challenger.judge(current, job.gate.on_new_data))
    return f"loss {scores.loss:.4g} on {evaluation.examples:,} test examples"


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
        # Only the job's `data` can show that there is new data. Without it, a tolerance has to be asked for.
        rules, dataset = run.plan.job.gate, run.record().dataset
        tolerance = rules.tolerance if not dataset else 0 if dataset == current.dataset else rules.on_new_data
        return gate.as_reported(evaluation.metrics, current.metrics, current.version, tolerance or 0, rules.metric)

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
        if decision.promote and (held := _held_back(run, record, registry, number)):
            decision = Decision(False, f"{decision.reason}; but {held}", decision.warnings)
        run.warn(*decision.warnings)
        registry.versions.append(
            Version(
                version=number,
                path=run.bucket.locate(f"{layout.versions(name)}/{number}"),
                run=run.id,
                plan=run.plan_digest,
                dataset=record.dataset,
                parent=record.parent,
                inherited=record.inherited,
                code=run.plan.code,
                pretrained=record.pretrained,
                tpuline=run.plan.tpuline,
                fingerprint=str(record.fingerprint),
                metrics=evaluation.metrics,
                baseline=evaluation.baseline,
                usd=record.receipt.usd,
                reason=decision.reason,
                settings=winner.settings if (winner := run.trials().best) else {},
                accepted=record.accepted,
                data_time=record.data_time,
            )
        )
        if decision.promote:
            registry.promote(number, GATE, decision.reason)

    registry = change_registry(run.bucket, name, add)
    added = registry.version(number)
    published = Published(version=number, path=added.path, promoted=added == registry.current, reason=added.reason)
    published.hf_path = None if (model / SAVED_MODEL).exists() else added.path
    run.note(model=published)


def _held_back(run: Run, record: Record, registry: Registry, number: int) -> str | None:
    """Why a model that passes the gate must wait for a person."""
    current, by_hand = registry.current, f"so it waits for `tpuline promote {shlex.quote(registry.name)} {number}`"
    if record.again:
        return f"it repeats run {record.again}, {by_hand}"
    if not record.may_promote or run.plan.job.gate.promote == "manual":
        return f"{'gate.promote is manual' if record.may_promote else 'the run had --no-promote'}, {by_hand}"
    if hold := registry.hold:
        return f"a rollback to version {hold.version} holds, {by_hand}"
    if current and current.dataset != record.dataset and record.data_time and record.data_time < current.data_as_of:
        return f"its data is older than that of version {current.version}, {by_hand}"
    return None
