"""Checks a job's model on this machine, and compares the devices that it could train on."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.client.console import err, print_notes
from tpuline.client.site import Site
from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.leasing.by_hand import named_nodes
from tpuline.cloud.log import log
from tpuline.cloud.processes import environment
from tpuline.cloud.secrets import from_variables
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.check.step import check_requirements, job_verdict
from tpuline.components.run import read_records
from tpuline.data.pretrained.source import take_snapshot
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job
from tpuline.models.tasks import task_of
from tpuline.pipelines.plan import Draft, make_plan
from tpuline.serving.registry.parent import FROM_NOTHING, as_child_of, find_parent
from tpuline.serving.registry.precedent import Precedent, convert

if TYPE_CHECKING:
    from tpuline.components.check.comparison import Comparison

SCRIPT_NOT_COMPILED = "A script is not compiled."
"""All that the verdict on a script leaves unproven."""


def check(site: Site, job_file: Path, overrides: Sequence[str], largest_batch: bool) -> Verdict:
    with environment(**site.variables):
        bucket, plan, manifest = _prepare(site, job_file, overrides)
        rented = accelerator(plan.job.rented.type)
        if manifest is None:
            verdict = Verdict(ok=True, tpu=rented.name, device=rented.device, unproven=[SCRIPT_NOT_COMPILED])
            verdict.warnings = plan.job.exposed_secrets
            return verdict
        if plan.job.train.start_from:
            manifest = _warm_started(site.bucket, plan, manifest)
        with err.status(f"Compiling for {rented.name}"):
            verdict = job_verdict(bucket, plan, manifest, largest_batch)
    verdict.warnings = [*manifest.warnings, *verdict.warnings]
    return verdict


def compare(site: Site, job_file: Path, overrides: Sequence[str]) -> "Comparison":
    from tpuline.components.check.comparison import compare_job

    with environment(**site.variables):
        bucket, plan, manifest = _prepare(site, job_file, overrides)
        if manifest is None:
            raise BadInput(
                f"{job_file}: compare times a model's training step, and it cannot see inside a script. "
                "Use it on a job that has a `model` section."
            )
        with err.status("Compiling and timing the step"):
            return compare_job(bucket, plan, manifest, site.bucket, read_records(site.bucket))


def _prepare(site: Site, job_file: Path, overrides: Sequence[str]) -> tuple[Bucket, Plan, Manifest | None]:
    """Store the plan in the local bucket, resolve its requirements and convert its data. A script gets no manifest."""
    draft = _draft(site, job_file, overrides)
    print_notes(draft.notes)
    job, bucket = draft.plan.job, local_bucket()
    secrets = from_variables(job.secrets)
    if job.model and job.model.build and (missing := [name for name in job.secrets if name not in secrets]):
        log.warning(
            f"`build` runs without {', '.join(missing)}. On this machine, secrets come from your environment variables."
        )
    draft.store(bucket)
    with err.status("Reading the data and the requirements"):
        check_requirements(bucket, draft.plan)
        if not job.model:
            return bucket, draft.plan, None
        snapshot = take_snapshot(job, bucket, weights=False)
        manifest = convert(job, bucket, Precedent.find(bucket, job), pretrained=snapshot, secrets=secrets)
    if manifest.target:
        task_of(manifest).check(job)
    return bucket, draft.plan, manifest


def _draft(site: Site, job_file: Path, overrides: Sequence[str]) -> Draft:
    """With no stack, a job that names a declared node can still be checked, if it gives that node's type."""
    named = read_job(job_file, overrides).tpu.node
    nodes = named_nodes(site.bucket, site.deployment) if named else {}
    draft = make_plan(job_file, overrides, nodes=nodes if site.stack or named in nodes else None)
    if named and named not in nodes and "type" not in draft.plan.job.tpu.model_fields_set:
        raise BadInput(f"{job_file}: only its stack knows the type of node '{named}'. Give --stack, or set tpu.type.")
    return draft


def _warm_started(versions: Bucket, plan: Plan, manifest: Manifest) -> Manifest:
    """The data as the model will see it, with the scaling and vocabularies of the version that it starts from."""
    if parent := find_parent(versions, plan.job):
        return as_child_of(versions, plan.job.name, parent, manifest)
    log.warning(FROM_NOTHING)
    return manifest
