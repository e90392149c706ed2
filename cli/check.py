"""tpuline check"""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Overrides, open_client

if TYPE_CHECKING:
    from pathlib import Path

    from tpuline.client.site import Site
    from tpuline.cloud.storage.bucket import Bucket
    from tpuline.job.documents.manifest import Manifest
    from tpuline.job.documents.plan import Plan

LargestBatch = Annotated[
    bool, typer.Option("--largest-batch", help="Find the largest batch even if this one fits. It takes minutes.")
]
Declaring = Annotated[
    str | None, typer.Option("--stack", help="The Pulumi stack that has the job's tpu.node, or its parent.")
]


def check(
    job: JobFile,
    overrides: Overrides = None,
    largest_batch: LargestBatch = False,
    stack: Declaring = None,
    as_json: AsJson = False,
) -> None:
    """Say whether the model compiles for the job's TPU or machine, and fits its memory. Nothing is rented."""
    from tpuline.cli.output import out, print_json
    from tpuline.client.console import err
    from tpuline.cloud.catalog.accelerators import accelerator
    from tpuline.components.check.step import job_verdict
    from tpuline.job.documents.verdict import Verdict

    bucket, plan, manifest = prepare(job, overrides, client := open_client(stack))
    rented = accelerator(plan.job.rented.type)
    if manifest is None:
        verdict = Verdict(ok=True, tpu=rented.name, device=rented.device, unproven=["A script is not compiled."])
        text = "The script's requirements resolve. A script is not compiled, so nothing is known of its memory."
        verdict.warnings = plan.job.exposed_secrets
        text += "".join(f"\nWarning: {warning}" for warning in verdict.warnings)
    else:
        if plan.job.train.start_from:
            manifest = _as_started(client.bucket, plan, manifest)
        with err.status(f"Compiling for {rented.name}"):
            verdict = job_verdict(bucket, plan, manifest, largest_batch)
        verdict.warnings = [*manifest.warnings, *verdict.warnings]
        text = str(verdict)
        if verdict.ok and verdict.hbm_bytes and verdict.largest_batch is None:
            text += "\n\nAdd --largest-batch to find the largest batch that fits."
    if as_json:
        print_json(verdict.model_dump())
    else:
        out.print(text)
    if not verdict.ok:
        raise typer.Exit(1)


def _as_started(versions: "Bucket", plan: "Plan", manifest: "Manifest") -> "Manifest":
    from tpuline.cloud.log import log
    from tpuline.serving.registry.parent import FROM_NOTHING, as_child_of, find_parent

    if parent := find_parent(versions, plan.job):
        return as_child_of(versions, plan.job.name, parent, manifest)
    log.warning(FROM_NOTHING)
    return manifest


def prepare(job: "Path", overrides: list[str] | None, site: "Site") -> tuple["Bucket", "Plan", "Manifest | None"]:
    """Store the plan, resolve its requirements and convert its data. A script job gets no manifest."""
    from tpuline.client.console import err, print_notes
    from tpuline.cloud.leasing.by_hand import named_nodes
    from tpuline.cloud.log import log
    from tpuline.cloud.secrets import from_variables
    from tpuline.cloud.storage.opening import local_bucket
    from tpuline.components.check.step import check_requirements
    from tpuline.data.pretrained.source import take_snapshot
    from tpuline.job.errors import BadInput
    from tpuline.job.reading import read_job
    from tpuline.models.tasks import task_of
    from tpuline.pipelines.plan import make_plan
    from tpuline.serving.registry.precedent import Precedent, convert

    named = read_job(job, overrides or ()).tpu.node
    os.environ.update(site.variables)
    nodes = named_nodes(site.bucket, site.deployment) if named else {}
    draft = make_plan(job, overrides or (), nodes=nodes if site.stack or named in nodes else None)
    if named and named not in nodes and "type" not in draft.plan.job.tpu.model_fields_set:
        raise BadInput(f"{job}: only its stack knows the type of node '{named}'. Give --stack, or set tpu.type.")
    print_notes(draft.notes)
    given = from_variables(draft.plan.job.secrets)
    if (
        draft.plan.job.model
        and draft.plan.job.model.build
        and (missing := [name for name in draft.plan.job.secrets if name not in given])
    ):
        log.warning(f"`build` runs without {', '.join(missing)}: here, secrets come from your own variables.")
    bucket = local_bucket()
    draft.store(bucket)
    with err.status("Reading the data and the requirements"):
        check_requirements(bucket, draft.plan)
        planned = draft.plan.job
        snapshot = take_snapshot(planned, bucket, weights=False)
        manifest = (
            convert(planned, bucket, Precedent.find(bucket, planned), pretrained=snapshot, secrets=given)
            if planned.model
            else None
        )
    if manifest and manifest.target:
        task_of(manifest).check(draft.plan.job)
    return bucket, draft.plan, manifest
