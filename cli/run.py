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
    job: Annotated[
        Path | None, typer.Argument(metavar="JOB", help="The path of the job's YAML file.", show_default=False)
    ] = None,
    on: Annotated[
        On, typer.Option(help="Run the pipeline on the local machine, on Vertex AI or on Kubeflow Pipelines.")
    ] = On.local,
    overrides: Overrides = None,
    replicas: Annotated[int | None, typer.Option(help="Train a local run on this many virtual CPU devices.")] = None,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault",
            metavar="F",
            help="Simulate a failure in a local run: preempt@STEP, hang@STEP, stockout:ZONE or quota. May be repeated.",
        ),
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option(
            metavar="RUN",
            help="Resume this failed or cancelled run. If you also give JOB, the run uses the job's current code.",
        ),
    ] = None,
    again: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Repeat this run from the start, with the job, code and data stored for it."),
    ] = None,
    accept_data: Annotated[
        bool,
        typer.Option("--accept-data", help="Train even if the data checks flag the data. Your user name is recorded."),
    ] = False,
    no_promote: Annotated[
        bool, typer.Option("--no-promote", help="Store the new model as a version, but do not serve it.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Train even if the data, code and job have not changed.")
    ] = False,
    require_promotion: Annotated[
        bool,
        typer.Option(
            "--require-promotion", help="Exit with status 1 unless the run's model is promoted to be the one served."
        ),
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return as soon as the run is submitted, without waiting for it.")
    ] = False,
    stack: Stack = None,
    host: Annotated[
        str | None, typer.Option(metavar="URL", help="With --on kfp, use the Kubeflow Pipelines server at this URL.")
    ] = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Run a job, from raw data to a scored model.

    The run converts the data, checks the model, rents a TPU, trains, exports and evaluates, and it releases the TPU
    however it ends. By default it runs on the local machine, with the CPU in place of the TPU, and costs nothing.
    """
    from tpuline.cli.summary import print_summary

    if detach and require_promotion:
        raise BadInput("--require-promotion has to wait for the run's end. Leave out --detach.")
    if require_promotion and (no_promote or again):
        raise BadInput("With --no-promote or --again, nothing is promoted. Leave out --require-promotion.")
    client = open_client(stack, needs_stack=on is not On.local and not (faults or replicas))
    if not detach:
        _handle_signals(on)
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


def _handle_signals(on: On) -> None:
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
