"""`tpuline runs`, `logs` and `report`: what runs have stored."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, RunId, Stack

FOLLOW_SECONDS = 1


def runs(
    name: Annotated[str | None, typer.Argument(help="Only this job's runs.", show_default=False)] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    from tpuline.cli.output import print_json, print_table
    from tpuline.cli.place import find_bucket
    from tpuline.cli.summary import figures, summarise
    from tpuline.components.run import read_records
    from tpuline.pipelines.submit import as_it_stands

    bucket = find_bucket(stack)
    records = [as_it_stands(bucket, record) for record in read_records(bucket) if name in (None, record.name)]
    if as_json:
        print_json({"runs": [summarise(bucket, record) for record in records]})
        return
    print_table(
        ("Run", "Job", "Started (UTC)", "Status", "Score", "Version"),
        (
            (
                record.run,
                record.name,
                f"{record.started:%Y-%m-%d %H:%M}",
                f"failed in {record.failure.step}" if record.failure else record.status,
                figures(record.evaluation.metrics),
                record.model and record.model.version,
            )
            for record in records
        ),
    )


def logs(
    run: RunId = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Print what a run's steps and nodes wrote."""
    from tpuline.cli.output import print_json, visible_log
    from tpuline.cli.place import find_bucket, find_deployment
    from tpuline.job import layout
    from tpuline.pipelines.submit import find_record, is_live

    bucket = find_bucket(stack)
    record = find_record(bucket, run)
    deployment = find_deployment(stack) if follow else None
    parts: dict[str, str] = {}
    while True:
        live = deployment and is_live(find_record(bucket, record.run), deployment)
        for key in (entry.key for entry in bucket.entries(layout.logs(record.run)) if entry.key not in parts):
            parts[key] = bucket.read(key).decode(errors="replace")
            if not as_json:
                sys.stdout.write(visible_log(parts[key]))
                sys.stdout.flush()
        if not live:
            break
        time.sleep(FOLLOW_SECONDS)
    if as_json:
        print_json({"run": record.run, "log": "".join(parts.values())})


def report(
    run: RunId = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, report-RUN.html.")] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report: one self-contained HTML page."""
    from tpuline.cli.output import print_json
    from tpuline.cli.place import find_bucket
    from tpuline.components.report.page import render_report
    from tpuline.pipelines.code.outputs import note_written
    from tpuline.pipelines.submit import as_it_stands, find_record

    bucket = find_bucket(stack)
    record = as_it_stands(bucket, find_record(bucket, run))
    out = out or Path(f"report-{record.run}.html")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(render_report(bucket, record), encoding="utf-8")
    note_written([out])
    if as_json:
        print_json({"run": record.run, "path": out.absolute()})
    else:
        print(f"Wrote {out}")
