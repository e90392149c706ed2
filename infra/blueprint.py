"""Every name and plan of a stack. Whatever can be refused is refused here, before any resource exists."""

import re
from dataclasses import dataclass
from pathlib import Path

from tpuline.cloud.accelerators import ZONES, check_tpu, region_of, zones_for
from tpuline.cloud.lease import declared_id
from tpuline.infra.settings import Settings
from tpuline.job.errors import BadInput, suggest
from tpuline.job.layout import slug
from tpuline.job.schema import Job
from tpuline.job.site import DeclaredNode, Site
from tpuline.job.tpu import Tpu
from tpuline.pipelines.plan import Draft, make_plan
from tpuline.pipelines.recurring import recurring_draft

MAX_UPLOADS = 2000
"""Each file is a resource in Pulumi's state."""


@dataclass(frozen=True)
class Blueprint:
    site: Site
    """Its queue is still unnamed."""
    jobs: list[Job]
    scheduled: list[Draft]
    dataflow: bool

    def source_buckets(self, kind: str | None = None) -> list[str]:
        chosen = [job.data for job in self.jobs if job.data and kind in (None, job.data.kind)]
        sources = [source for data in chosen for source in data.sources()]
        names = {source.split("/")[2] for source in sources if source.startswith("gs://")}
        return sorted(names - {self.site.bucket_name})


def draw(settings: Settings) -> Blueprint:
    stack = slug(settings.stack)
    nodes = {name: _declare(stack, name, tpu) for name, tpu in settings.nodes.items()}
    drafts = {file: make_plan(settings.folder / Path(file).expanduser(), nodes=nodes) for file in settings.jobs}
    jobs = [draft.plan.job for draft in drafts.values()]
    for zone in settings.zones:
        if zone not in ZONES:
            raise BadInput(f"tpuline:zones: '{zone}' offers no TPU. {suggest(zone, ZONES)}")
    tpus = [*(job.tpu for job in jobs), *settings.nodes.values()]
    zones = {*settings.zones, *(zone for tpu in tpus for zone in zones_for(tpu))}
    dataflow = any(job.data and job.data.engine == "beam" for job in jobs)
    site = _site(settings, stack, sorted(zones or zones_for(Tpu())), nodes, dataflow)
    scheduled: dict[str, Draft] = {}
    for file, draft in drafts.items():
        job = draft.plan.job
        if job.schedule:
            if job.name in scheduled:
                raise BadInput(f"{file}: another scheduled job is also named '{job.name}'. Rename one.")
            scheduled[job.name] = _hosted(file, draft, site)
    return Blueprint(site, jobs, list(scheduled.values()), dataflow)


def _declare(stack: str, name: str, tpu: Tpu) -> DeclaredNode:
    try:
        check_tpu(tpu)
        if len(tpu.zones) > 1:
            raise BadInput("tpu.zones: a declared node stands in one zone. Keep one.")
        if tpu.node or tpu.queued:
            raise BadInput(f"tpu.{'node' if tpu.node else 'queued'}: only a job can have this key. Remove it.")
    except BadInput as error:
        raise BadInput(f"tpuline:nodes: {name}.{str(error).removeprefix('tpu.')}") from None
    return DeclaredNode(id=declared_id(stack, name), zone=zones_for(tpu)[0], tpu=tpu)


def _site(settings: Settings, stack: str, zones: list[str], nodes: dict[str, DeclaredNode], dataflow: bool) -> Site:
    project, name = settings.project, f"tpuline-{stack}"
    if not re.fullmatch(r"[a-z][a-z0-9-]{4,28}[a-z0-9]", project):
        raise BadInput(f"gcp:project: '{project}' is no project ID. Give the ID, not the project's name or number.")
    if not re.fullmatch(r"[a-z]+-[a-z]+\d+", settings.region):
        raise BadInput(f"gcp:region: '{settings.region}' is no region. Name one such as us-central1, not a zone.")

    def account(purpose: str) -> str:
        return f"tpuline-{slug(settings.stack, 13)}-{purpose}@{project}.iam.gserviceaccount.com"

    regions = {*map(region_of, zones), *([settings.region] if dataflow else [])}
    return Site(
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
    )


def _hosted(file: str, draft: Draft, site: Site) -> Draft:
    hosted = recurring_draft(file, draft, site)
    if len(hosted.files) > MAX_UPLOADS:
        raise BadInput(
            f"{file}: a scheduled job's local data may hold {MAX_UPLOADS:,} files, not {len(hosted.files):,}. "
            "Copy them to a bucket, and name its gs:// address in data.source."
        )
    return hosted
