"""`tpuline run`: submit a job, or resume or repeat a run, and follow it."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Namespace, Overrides, Stack
from tpuline.job.errors import BadInput

MAX_REPLICAS = 256


class On(StrEnum):
    local = "local"
    vertex = "vertex"
    kfp = "kfp"


def run(
    job: Annotated[Path | None, typer.Argument(metavar="JOB", help="The job file.", show_default=False)] = None,
    on: Annotated[On, typer.Option(help="Where the pipeline runs.")] = On.local,
    overrides: Overrides = None,
    replicas: Annotated[
        int | None, typer.Option(min=1, max=MAX_REPLICAS, help="Virtual devices on the emulator's node.")
    ] = None,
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
    from tpuline.cli.follow import follow
    from tpuline.cli.holdings import delete_idle
    from tpuline.cli.identity import commit_of, user
    from tpuline.cli.output import print_notes
    from tpuline.cli.place import find_deployment
    from tpuline.cli.resume import resumed
    from tpuline.cli.summary import print_summary
    from tpuline.cloud.bucket import home, open_bucket
    from tpuline.cloud.by_hand import named_nodes
    from tpuline.cloud.emulator.service import parse_faults
    from tpuline.pipelines.again import repeated
    from tpuline.pipelines.local import Emulation, LocalBackend
    from tpuline.pipelines.plan import make_plan
    from tpuline.pipelines.submit import new_record, open_backend, submit

    stack = stack if on is On.local else stack or ""
    if stack is not None and (faults or replicas):
        raise BadInput("--fault and --replicas rehearse on the emulator. Leave out --on and --stack.")
    if detach and require_promotion:
        raise BadInput("--require-promotion has to wait for the run's end. Leave out --detach.")
    if require_promotion and (no_promote or again):
        raise BadInput("With --no-promote or --again, nothing is promoted. Leave out --require-promotion.")
    if again and (job or resume or overrides or replicas):
        raise BadInput("--again repeats a run as it was. Leave out the job file, --resume, --set and --replicas.")
    parse_faults(faults or ())
    deployment = find_deployment(stack)
    bucket = open_bucket(deployment.bucket)
    wishes: dict[str, object] = {"accepter": user()} if accept_data else {}
    wishes |= {"may_promote": False} if no_promote else {}
    if resume:
        record, replicas = resumed(bucket, deployment, resume, job, overrides or (), replicas, **wishes)
    elif again:
        record, replicas = repeated(bucket, again, user=user())
    elif job:
        nodes = named_nodes(bucket, deployment)
        # A rehearsal is asked for by name, so it runs even when nothing is new.
        draft = make_plan(job, overrides or (), nodes=nodes, replicas=replicas, force=force or bool(faults))
        print_notes(draft.notes)
        draft = draft if on is On.local else draft.hosted(bucket.url)
        record = new_record(bucket, draft, user=user(), git=commit_of(job), **wishes)
    else:
        raise BadInput("Name a job file, as in `tpuline run job.yaml`. `tpuline init` writes an example.")

    if faults:  # They strike only nodes that are rented from now on.
        delete_idle(None, deployment, record.name)
    backend = open_backend(on, deployment, host, namespace)
    if on is On.local:
        emulation = Emulation(str(home()), faults or (), replicas) if stack is None else None
        backend = LocalBackend(emulation, home() / "kfp" / f"{record.run}.log", detach)
    record.submission = submit(bucket, record, on, backend)
    if not detach:
        record = follow(bucket, record, backend, stack)
    print_summary(bucket, record, as_json, deployment.stack if stack == "" else stack)
    if record.failure:
        raise typer.Exit(record.failure.exit_status)
    if require_promotion and not (record.model and record.model.promoted):
        raise typer.Exit(1)
