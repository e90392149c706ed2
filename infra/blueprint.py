"""Every name and plan of a stack. Whatever can be refused is refused here, before any resource exists."""

import re
from dataclasses import dataclass
from pathlib import Path

from tpuline.cloud.catalog.accelerators import ZONES
from tpuline.cloud.catalog.regions import ZONE, region_of
from tpuline.cloud.catalog.renting import api_of, check_tpu, zones_for
from tpuline.cloud.nodes import declared_id
from tpuline.infra.index import index_address
from tpuline.infra.settings import Settings
from tpuline.job.documents.deployment import DeclaredNode, Deployment
from tpuline.job.errors import BadInput, suggest
from tpuline.job.layout import slug
from tpuline.job.schema import Job
from tpuline.job.secrets import full_name
from tpuline.job.tpu import Tpu
from tpuline.pipelines.plan import Draft, make_plan, recurring_draft

MAX_UPLOADS = 2000
"""Each file is a resource in Pulumi's state."""


@dataclass(frozen=True)
class Blueprint:
    deployment: Deployment
    """Its queue is still unnamed."""
    jobs: list[Job]
    scheduled: list[Draft]
    dataflow: bool
    github: bool = False

    @property
    def secrets(self) -> list[str]:
        return sorted({full_name(name, self.deployment.project) for job in self.jobs for name in job.secrets.values()})

    def source_buckets(self, kind: str | None = None) -> list[str]:
        """Those that hold the jobs' data and pretrained models; or only their data of one kind."""
        chosen = [job.data for job in self.jobs if job.data and kind in (None, job.data.kind)]
        sources = [source for data in chosen for source in data.sources()]
        if kind is None:
            sources += [job.model.pretrained for job in self.jobs if job.model and job.model.pretrained]
        names = {source.split("/")[2] for source in sources if source.startswith("gs://")}
        return sorted(names - {self.deployment.bucket_name})


def draw(settings: Settings) -> Blueprint:
    stack = slug(settings.stack)
    nodes = {name: _declare(stack, name, tpu) for name, tpu in settings.nodes.items()}
    drafts = {file: make_plan(settings.folder / Path(file).expanduser(), nodes=nodes) for file in settings.jobs}
    jobs = [draft.plan.job for draft in drafts.values()]
    tpus = [*(job.rented for job in jobs), *settings.nodes.values()]
    compute = settings.compute or any(api_of(tpu) == "compute" for tpu in tpus)
    for zone in settings.zones:
        if compute and not ZONE.fullmatch(zone):
            raise BadInput(f"tpuline:zones: there is no zone '{zone}'. {suggest(zone, ZONES)}")
        if not compute and zone not in ZONES:
            fix = f"{suggest(zone, ZONES)} For GPU or CPU machines, set tpuline:compute."
            raise BadInput(f"tpuline:zones: '{zone}' offers no TPU. {fix}")
    zones = {*settings.zones, *(zone for tpu in tpus for zone in zones_for(tpu))}
    dataflow = any(job.data and job.data.engine == "beam" for job in jobs)
    deployment = _deployment(settings, stack, sorted(zones or zones_for(Tpu())), nodes, dataflow)
    deployment.compute = compute
    scheduled: dict[str, Draft] = {}
    for file, draft in drafts.items():
        job = draft.plan.job
        if job.serve and any(other is not job and other.serve and other.name == job.name for other in jobs):
            raise BadInput(f"{file}: another job with 'serve' is also named '{job.name}'. Keep the key in one.")
        if job.schedule:
            if job.name in scheduled:
                raise BadInput(f"{file}: another scheduled job is also named '{job.name}'. Rename one.")
            scheduled[job.name] = _hosted(file, draft, deployment)
    return Blueprint(deployment, jobs, list(scheduled.values()), dataflow, bool(settings.github))


def _declare(stack: str, name: str, tpu: Tpu) -> DeclaredNode:
    try:
        check_tpu(tpu)
        if len(tpu.zones) > 1:
            raise BadInput("tpu.zones: a declared node can be in only one zone. Keep one.")
        for key in ("node", "queued", "flex", "reservation", "idle_minutes"):
            if getattr(tpu, key):
                raise BadInput(f"tpu.{key}: only a job can have this key. Remove it.")
        if api_of(tpu) == "compute":
            key = "api" if tpu.api else "type"
            raise BadInput(f"tpu.{key}: only a node of the TPU API can be declared. Let each job rent its own.")
    except BadInput as error:
        raise BadInput(f"tpuline:nodes: {name}.{str(error).removeprefix('tpu.')}") from None
    return DeclaredNode(id=declared_id(stack, name), zone=zones_for(tpu)[0], tpu=tpu)


def _deployment(
    settings: Settings, stack: str, zones: list[str], nodes: dict[str, DeclaredNode], dataflow: bool
) -> Deployment:
    project, name = settings.project, f"tpuline-{stack}"
    if not re.fullmatch(r"[a-z][a-z0-9-]{4,28}[a-z0-9]", project):
        raise BadInput(f"gcp:project: '{project}' is not a project ID. Give the ID, not the name or the number.")
    if not re.fullmatch(r"[a-z]+-[a-z]+\d+", settings.region):
        raise BadInput(f"gcp:region: '{settings.region}' is not a region. Name one such as us-central1, not a zone.")

    def account(purpose: str) -> str:
        return f"tpuline-{slug(settings.stack, 13)}-{purpose}@{project}.iam.gserviceaccount.com"

    regions = {*map(region_of, zones), *([settings.region] if dataflow else [])}
    return Deployment(
        stack=stack,
        project=project,
        region=settings.region,
        bucket=f"gs://{project}-tpuline-{slug(settings.stack, 24)}",
        queue="",
        pipeline_account=account("pipeline"),
        node_account=account("node"),
        deadline_account=account("deadline"),
        network=f"projects/{project}/global/networks/{name}",
        subnetworks={region: f"projects/{project}/regions/{region}/subnetworks/{name}" for region in sorted(regions)},
        zones=zones,
        nodes=nodes,
        convert_cpus=settings.convert_cpus,
        indexed=True,
        package_index=index_address(settings.package_index),
    )


def _hosted(file: str, draft: Draft, deployment: Deployment) -> Draft:
    hosted = recurring_draft(file, draft, deployment)
    if len(hosted.files) > MAX_UPLOADS:
        raise BadInput(
            f"{file}: a scheduled job's local data may hold {MAX_UPLOADS:,} files, not {len(hosted.files):,}. "
            "Copy them to a bucket, and name its gs:// address in data.source."
        )
    if hosted.code and len(hosted.code.files) > MAX_UPLOADS:
        raise BadInput(
            f"{file}: a scheduled job's code may hold {MAX_UPLOADS:,} files, not {len(hosted.code.files):,}. "
            "List what it does not need in .gcloudignore."
        )
    return hosted
