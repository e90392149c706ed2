"""Keeps a run's model as a version, and promotes it or says why not."""

import shlex
from collections.abc import Callable
from pathlib import Path

from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.card import SAVED_MODEL
from tpuline.job.documents.origin import GATE
from tpuline.job.documents.record import Evaluation, Published, Record
from tpuline.job.documents.registry import Registry, Version
from tpuline.serving.promotion.gate import Decision
from tpuline.serving.registry.versions import change_registry, read_registry, store_model

# Decides, given the current version.
Judge = Callable[[Version | None], Decision]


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
    published.hf_path = None if run.plan.job.script or (model / SAVED_MODEL).exists() else added.path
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
