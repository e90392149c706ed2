"""A job's schedule, and its recurring run on Kubeflow Pipelines. On Vertex AI, `pulumi up` makes that."""

from pathlib import Path

from tpuline.client.console import print_notes
from tpuline.client.site import Site
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job
from tpuline.job.schedule import Schedule


def read_schedule(job_file: Path, cluster_timezone: str | None = None) -> tuple[str, Schedule]:
    """The job's name and its schedule, which must be in the cluster's time zone if there is a cluster."""
    job = read_job(job_file)
    if not job.schedule:
        raise BadInput(f"{job_file}: the job has no schedule. Add one, such as schedule: {{cron: '0 3 * * 1'}}.")
    if cluster_timezone not in (None, job.schedule.timezone):
        raise BadInput(
            f"{job_file}: schedule.timezone is {job.schedule.timezone}, and Kubeflow Pipelines reads every "
            f"schedule in its own zone, {cluster_timezone}. Use that zone, or correct --cluster-timezone."
        )
    return job.name, job.schedule


def schedule_on_kubeflow(site: Site, job_file: Path, schedule: Schedule, host: str, namespace: str | None) -> str:
    """Returns the address of the recurring run's page."""
    from tpuline.pipelines.kubeflow import KubeflowBackend
    from tpuline.pipelines.plan import make_plan, recurring_draft

    deployment = site.deployment
    draft = recurring_draft(job_file, make_plan(job_file, nodes=deployment.nodes), deployment)
    print_notes(draft.notes)
    name = draft.plan.job.name
    owner = f"kfp {name} {host.rstrip('/')}"
    draft.store_pinned(site.bucket, owner)
    parameters = {"bucket": deployment.bucket, "plan": draft.digest}
    page = KubeflowBackend(deployment, host, namespace).schedule(name, schedule, parameters)
    draft.unpin_others(site.bucket, owner)
    return page
