"""`tpuline run`: submit a job, or resume or repeat a run, and follow it."""

import os
import signal
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Namespace, Overrides, Stack, open_client
from tpuline.job.errors import BadInput

HUNG_UP = 128 + signal.SIGHUP


class On(StrEnum):
    local = "local"
    vertex = "vertex"
    kfp = "kfp"


def run(
    job: Annotated[Path | None, typer.Argument(metavar="JOB", help="The job file.", show_default=False)] = None,
    on: Annotated[On, typer.Option(help="Where the pipeline runs.")] = On.local,
    overrides: Overrides = None,
    replicas: Annotated[int | None, typer.Option(help="Virtual devices on the emulator's node.")] = None,
    faults: Annotated[
        list[str] | None,
        typer.Option("--fault", metavar="F", help="Rehearse preempt@STEP, hang@STEP, stockout:ZONE or quota."),
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Go on with a failed or cancelled run; with JOB, on its present code."),
    ] = None,
    again: Annotated[
        str | None, typer.Option(metavar="RUN", help="Train a stored run afresh, from the bucket alone.")
    ] = None,
    accept_data: Annotated[
        bool, typer.Option("--accept-data", help="Let this dataset through the data checks, under your name.")
    ] = False,
    no_promote: Annotated[bool, typer.Option("--no-promote", help="Keep the version, and do not serve it.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Train even when nothing has changed.")] = False,
    require_promotion: Annotated[
        bool, typer.Option("--require-promotion", help="Exit with 1 when the gate refuses the new model.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the run is submitted.")] = False,
    stack: Stack = None,
    host: Annotated[str | None, typer.Option(metavar="URL", help="The KFP server, for --on kfp.")] = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Take a job from raw data to a scored model, and leave no TPU running."""
    from tpuline.cli.summary import print_summary

    if detach and require_promotion:
        raise BadInput("--require-promotion has to wait for the run's end. Leave out --detach.")
    if require_promotion and (no_promote or again):
        raise BadInput("With --no-promote or --again, nothing is promoted. Leave out --require-promotion.")
    client = open_client(stack, needs_stack=on is not On.local and not (faults or replicas))
    if not detach:
        _hear_signals(on)
    result = client.run(
        job,
        overrides or (),
        on=on.value,
        detach=detach,
        force=force,
        resume=resume,
        again=again,
        accept_data=accept_data,
        no_promote=no_promote,
        replicas=replicas,
        faults=faults or (),
        host=host,
        namespace=namespace,
    )
    print_summary(client, result, as_json)
    if result["status"] == "running" and not detach:
        raise typer.Exit(HUNG_UP)
    refused = require_promotion and not (result["model"] and result["model"]["promoted"])
    raise typer.Exit(result["exit_status"] or int(refused))


def _hear_signals(on: On) -> None:
    """SIGTERM is taken for Ctrl-C. So is a closed terminal, but only for a run that would die with it."""
    from tpuline.client.runs.follow import Detach

    terminals = [stream for stream in (1, 2) if os.isatty(stream)]

    def interrupt(*_: object) -> None:
        signal.raise_signal(signal.SIGINT)

    def detach(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The shell sends it too.
        for stream in terminals:
            if not os.isatty(stream):  # It is gone, and a write to it would fail.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        raise Detach(HUNG_UP)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, interrupt if on is On.local else detach)
