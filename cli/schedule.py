"""`tpuline schedule`: when a job runs next, and its recurring run on Kubeflow Pipelines."""

from typing import Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Namespace, Stack, open_client


def schedule(
    job_file: JobFile,
    host: Annotated[str | None, typer.Option(help="Make the job's recurring run on this Kubeflow Pipelines.")] = None,
    cluster_timezone: Annotated[str, typer.Option(help="That cluster's CRON_SCHEDULE_TIMEZONE.")] = "UTC",
    namespace: Namespace = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's next run times. `pulumi up` schedules it on Vertex AI; --host does so on Kubeflow."""
    from tpuline.cli.output import out, print_json
    from tpuline.client.console import print_notes
    from tpuline.job.errors import BadInput
    from tpuline.job.reading import read_job

    job = read_job(job_file)
    if not job.schedule:
        raise BadInput(f"{job_file}: the job has no schedule. Add one, such as schedule: {{cron: '0 3 * * 1'}}.")
    page = None
    if host:
        if job.schedule.timezone != cluster_timezone:
            raise BadInput(
                f"{job_file}: schedule.timezone is {job.schedule.timezone}, and Kubeflow Pipelines reads every "
                f"schedule in its own zone, {cluster_timezone}. Use that zone, or correct --cluster-timezone."
            )
        from tpuline.pipelines.kubeflow import KubeflowBackend
        from tpuline.pipelines.plan import make_plan, recurring_draft

        deployment = (client := open_client(stack, needs_stack=True)).deployment
        draft = recurring_draft(job_file, make_plan(job_file, nodes=deployment.nodes), deployment)
        print_notes(draft.notes)
        bucket, owner = client.bucket, f"kfp {job.name} {host.rstrip('/')}"
        draft.store_pinned(bucket, owner)
        parameters = {"bucket": deployment.bucket, "plan": draft.digest}
        page = KubeflowBackend(deployment, host, namespace).schedule(job.name, job.schedule, parameters)
        draft.unpin_others(bucket, owner)
    if as_json:
        print_json({"next": job.schedule.upcoming(), "timezone": job.schedule.timezone, "page": page})
    else:
        out.print(f"{job.name} runs {job.schedule.describe()}", *([page] if page else []), sep="\n")
