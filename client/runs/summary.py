"""A run, as `run --json` prints it."""

from tpuline.client.results import Result, plain
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.run import read_trials
from tpuline.job import layout
from tpuline.job.documents.record import Record


def summarise(bucket: Bucket, record: Record) -> Result:
    receipt, output = record.receipt, layout.output(record.same_as or record.run)
    trials = read_trials(bucket, record)
    summary = {
        "run": record.run,
        "name": record.name,
        "status": record.outcome,
        "exit_status": record.exit_status,
        "started": record.started,
        "error": record.failure and record.failure.message,
        "failed_step": record.failure and record.failure.step,
        "metrics": record.evaluation.metrics,
        "baseline": record.evaluation.baseline,
        "unseen_groups": (unseen := record.evaluation.unseen_groups) and unseen.model_dump(),
        "model": record.model,
        "parent": record.parent,
        "trials": [trial.model_dump(exclude={"curve"}) for trial in trials.trials],
        "winner": trials.winner,
        "steps": receipt.steps,
        "train_seconds": receipt.train_seconds,
        "input_wait": receipt.input_wait,
        "peak_bytes": receipt.peak_bytes,
        "hbm_bytes": record.verdict and record.verdict.hbm_bytes,
        "estimated": record.verdict and record.verdict.estimated,
        "engine": receipt.engine or None,
        "device": receipt.device or None,
        "replicas": receipt.replicas,
        "attempts": receipt.attempts,
        "resumed_from": receipt.resumed_from,
        "nodes": receipt.nodes,
        "reused_node": any(rental.reused and rental.ready for rental in receipt.nodes),
        "estimated_usd": receipt.usd,
        "nodes_left": len(record.listing.left) if record.listing else None,
        "drift": record.drift,
        "accepted": record.accepted,
        "again": record.again,
        "warnings": record.all_warnings,
        "output": bucket.locate(output) if next(bucket.entries(output), None) else None,
        "report": bucket.locate(layout.report(record.run)) if record.ended else None,
    }
    return plain(summary)
