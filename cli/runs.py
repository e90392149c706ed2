"""The commands on runs that have been started."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import RUN_FORMS, AsJson, RunId, Stack, open_client

TIMED_OUT = 124
"""As the command `timeout` has it."""


def runs(
    name: Annotated[
        str | None, typer.Argument(help="List only the runs of the job with this name.", show_default=False)
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="List only the newest N runs.")] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    from tpuline.cli.output import print_json, print_table
    from tpuline.cli.summary import figures

    if as_json:
        print_json(open_client(stack).runs(name, limit))
        return
    print_table(
        ("Run", "Job", "Started (UTC)", "Status", "Score", "Version"),
        (
            (
                record.run,
                record.name,
                f"{record.started:%Y-%m-%d %H:%M}",
                f"{record.outcome} in {record.failure.step}" if record.failure else record.outcome,
                figures(record.evaluation.metrics),
                record.model and record.model.version,
            )
            for record in open_client(stack).records(name, limit)
        ),
    )


def wait(
    run: RunId = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Stop waiting after this many seconds, and exit with status 124."),
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a run to end, and exit with its status.

    Ctrl-C stops the waiting, and the run continues.
    """
    from tpuline.cli.summary import print_summary

    run = (client := open_client(stack)).record(run).run
    try:
        result = client.wait(run, timeout)
    except TimeoutError:
        print_summary(client, client.show(run), as_json)
        raise typer.Exit(TIMED_OUT) from None
    print_summary(client, result, as_json)
    raise typer.Exit(result["exit_status"])


def cancel(
    run: Annotated[str, typer.Argument(help="The run. Give its id, or a job's name for that job's active run.")],
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Stop a run, and delete the TPU or machine that it rented.

    The run saves a checkpoint first, so `tpuline run --resume RUN` can continue it later.
    """
    from tpuline.cli.summary import print_summary

    result = (client := open_client(stack)).cancel(run)
    print_summary(client, result, as_json)
    raise typer.Exit(0 if result["nodes_left"] == 0 else 1)


def logs(
    run: RunId = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the run ends, then exit with its status.")
    ] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Print the log of a run's steps and of its training."""
    from tpuline.cli.output import print_json
    from tpuline.client.console import visible_log

    def show(part: str) -> None:
        sys.stdout.write(visible_log(part))
        sys.stdout.flush()

    result = open_client(stack).logs(run, follow, None if as_json else show)
    if as_json:
        print_json(result)
    elif follow:
        print(f"Run {result['run']}: {result['status']}")
    raise typer.Exit(result["exit_status"] if follow else 0)


def fetch(
    run: Annotated[str, typer.Argument(help=f"The run. {RUN_FORMS}", show_default=False)],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Put the files in this folder.", show_default=False)],
    checkpoint: Annotated[
        bool, typer.Option("--checkpoint", help="Download the latest checkpoint instead of the output.")
    ] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's output or its latest checkpoint.

    The output is the exported model, or the files that a script wrote. The run may still be active.
    """
    from tpuline.cli.output import out, print_json
    from tpuline.job.errors import listed

    result = open_client(stack).fetch(run, folder, checkpoint)
    if as_json:
        print_json(result)
    else:
        out.print(f"Fetched {listed(result['files'])} into {folder}")


def report(
    run: RunId = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this file instead of report-RUN.html.")
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report as one self-contained HTML page."""
    from tpuline.cli.output import print_json

    result = open_client(stack).report(run, out)
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {out or Path(result['path']).name}")
