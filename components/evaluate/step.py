"""The evaluate step: score the export, keep it as a version, and promote it or not."""

import tempfile
from pathlib import Path

from tpuline.components.evaluate.publish import publish
from tpuline.components.evaluate.script import evaluate_script
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.card import to_score
from tpuline.job.documents.node import NodeScores
from tpuline.job.documents.record import Evaluation
from tpuline.models.lean import import_keras


def evaluate(run: Run) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        on_the_node = run.bucket.exists(layout.node_scores(run.id))
        way = evaluate_script if run.plan.job.script else _evaluate_language if on_the_node else _evaluate_model
        note = way(run, Path(scratch))
    if not (record := run.record()).again:
        run.bucket.write(layout.trained(run.plan.job.name, str(record.fingerprint)), run.id.encode())
    return note


def _evaluate_model(run: Run, scratch: Path) -> str:
    import_keras()
    from tpuline.serving.assessment import assess_test_split
    from tpuline.serving.promotion.challenger import Challenger
    from tpuline.serving.promotion.groups import score_unseen_groups
    from tpuline.serving.slices import shown_columns

    job, served = run.trained_job(), scratch / "new"
    run.bucket.download_folder(layout.export(run.id), served)
    model = to_score(served)
    challenger = Challenger(run.bucket, job.name, model, run.manifest(), job, run.record().inherited)
    scores = challenger.scores
    run.warn(*challenger.warnings)
    run.bucket.save(layout.figure(run.id), scores.figure)
    by = challenger.slices or shown_columns(challenger.manifest)
    if assessment := assess_test_split(model, run.bucket, challenger.manifest, by):
        run.bucket.save(layout.assessment(run.id), assessment)
    if unseen := score_unseen_groups(model, run.bucket, challenger.manifest, scores):
        run.warn(unseen.warning(scores.metric))
    evaluation = Evaluation(
        metrics={name: each.value for name, each in scores.measures.items()},
        baseline=challenger.baseline,
        baseline_name=scores.baseline_name,
        examples=len(scores.losses),
        unseen_groups=unseen,
    )
    publish(run, served, evaluation, lambda current: challenger.judge(current, job.gate.on_new_data))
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
