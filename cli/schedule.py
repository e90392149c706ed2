"""`tpuline schedule`: when a job runs next, and its recurring run on Kubeflow Pipelines."""

from typing import Annotated

import typer

from tpuline.cli.options import STACK_FORMS, AsJson, JobFile, Namespace, open_client


def schedule(
    job_file: JobFile,
    host: Annotated[
        str | None, typer.Option(help="Create the job's recurring run on the Kubeflow Pipelines server at this URL.")
    ] = None,
    cluster_timezone: Annotated[
        str, typer.Option(help="The time zone in which that server reads schedules, its CRON_SCHEDULE_TIMEZONE.")
    ] = "UTC",
    namespace: Namespace = None,
    stack: Annotated[
        str | None,
        typer.Option(help=f"With --host, use this Pulumi stack instead of the selected one. {STACK_FORMS}"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show when a scheduled job runs next.

    On Vertex AI, `pulumi up` creates the schedule. On Kubeflow Pipelines, this command creates it when given --host.
    """
    from tpuline.cli.output import out, print_json
    from tpuline.client.jobs.schedule import read_schedule, schedule_on_kubeflow
    from tpuline.client.results import plain

    name, when = read_schedule(job_file, cluster_timezone if host else None)
    page = schedule_on_kubeflow(open_client(stack, needs_stack=True), job_file, when, host, namespace) if host else None
    if as_json:
        print_json(plain({"next": when.upcoming(), "timezone": when.timezone, "page": page}))
    else:
        out.print(f"{name} runs {when.describe()}", *([page] if page else []), sep="\n")
