"""A run's closing summary, for people."""

import time
from collections.abc import Sequence

from tpuline.cli.output import out, print_json
from tpuline.cli.trials import print_trials
from tpuline.client.api import Client
from tpuline.client.results import Result
from tpuline.cloud.catalog.machine_types import MACHINE_TYPES
from tpuline.cloud.clock import moment
from tpuline.components.run import read_trials
from tpuline.job.documents.record import Record

NOTABLE_DRIFT = 0.5


def print_summary(client: Client, summary: Result, as_json: bool, further: Sequence[tuple[str, object]] = ()) -> None:
    if as_json:
        print_json(summary)
        return
    record = client.record(summary)
    out.print(f"\nRun {record.run}: {summary['status']}", style="bold")
    for label, value in (*_lines(record, summary, client.option), *further):
        if value:
            out.print(f"  {label:<11}{value}")
    if summary["trials"]:
        print_trials(read_trials(client.bucket, record))


def _lines(record: Record, summary: Result, where: str) -> list[tuple[str, object]]:
    emulated = not where
    on = f" --on {record.submission.on}" if record.submission and record.submission.on != "local" else ""
    receipt, evaluation, model = record.receipt, record.evaluation, record.model
    unseen = evaluation.unseen_groups
    if summary["status"] == "running":
        return [
            ("Follow", f"tpuline logs {record.run} --follow{where}"),
            ("Wait", f"tpuline wait {record.run}{where}"),
            ("Cancel", f"tpuline cancel {record.run}{where}"),
            ("Output", summary["output"]),
        ]
    device = f"{receipt.replicas} x {receipt.device}" if receipt.replicas else receipt.device
    if emulated:
        machine = next((node.type for node in receipt.nodes[-1:] if node.type in MACHINE_TYPES), "TPU")
        device += f", standing in for the {machine}"
    if receipt.engine == "jax":
        device += ", with JAX"
    if summary["reused_node"]:
        device += ", on an idle node"
    cost = f"about ${receipt.usd:.2f}"
    if any(node.spot and node.ready for node in receipt.nodes):
        cost += " (or less, since spot prices vary)"
    if emulated:
        cost += " on Google Cloud; nothing was billed"
    resumed = ", ".join(f"{step:,}" for step in receipt.resumed_from)
    refused = [f"{node.zone} ({node.outcome})" for node in receipt.nodes if node.outcome in ("stockout", "quota")]
    broke = summary["exit_status"] == 1
    own_fault = any(node.outcome in ("failed", "finished") for node in receipt.nodes[-1:])
    mended = "  # Add the job file to resume with your current code." if own_fault else ""
    drifted = [f"{each.column}: {each.detail}" for each in record.drift if each.distance >= NOTABLE_DRIFT]
    return [
        ("Same as", record.same_as and f"run {record.same_as}; --force trains again"),
        ("Repeats", record.again and f"run {record.again}"),
        ("Score", figures(evaluation.metrics)),
        ("New groups", unseen and unseen.examples and f"{figures(unseen.metrics)} (of '{unseen.column}')"),
        ("Baseline", evaluation.baseline and f"{figures(evaluation.baseline)} ({evaluation.baseline_name})"),
        ("Model", model and model.path),
        ("Version", model and f"{model.version}, {'' if model.promoted else 'not '}promoted: {model.reason}"),
        ("Parent", record.parent and f"version {record.parent}"),
        ("Output", summary["output"]),
        ("Device", receipt.device and device),
        ("Memory", not emulated and record.memory),
        ("Attempts", resumed and f"{receipt.attempts}, resumed from step {resumed}"),
        ("Refused", ", ".join(dict.fromkeys(refused))),
        ("Cost", receipt.attempts and cost),
        (
            "Nodes left",
            f"not confirmed: run `tpuline tpu list{where}`" if record.listing is None else str(summary["nodes_left"]),
        ),
        *(
            ("Idle", f"{node.node}, until {moment(node.billed_until):%H:%M:%S} UTC: tpuline tpu ssh {node.node}{where}")
            for node in receipt.nodes
            if node.is_idle(time.time())
        ),
        *(("Drift", line) for line in drifted),
        *(("Warning", line) for line in summary["warnings"]),
        ("Report", summary["report"]),
        ("Log", broke and f"tpuline logs {record.run}{where}"),
        ("Resume", broke and receipt.attempts and f"tpuline run --resume {record.run}{on}{where}{mended}"),
    ]


def figures(named: dict[str, float]) -> str:
    return ", ".join(f"{name} {float(value):.4g}" for name, value in named.items())
