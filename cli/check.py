"""tpuline check"""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Overrides

if TYPE_CHECKING:
    from pathlib import Path

    from tpuline.cloud.bucket import Bucket
    from tpuline.job.manifest import Manifest
    from tpuline.job.plan import Plan

LargestBatch = Annotated[
    bool, typer.Option("--largest-batch", help="Find the largest batch even if this one fits. It takes minutes.")
]
Declaring = Annotated[str | None, typer.Option("--stack", help="The Pulumi stack that declares the job's tpu.node.")]


def check(
    job: JobFile,
    overrides: Overrides = None,
    largest_batch: LargestBatch = False,
    stack: Declaring = None,
    as_json: AsJson = False,
) -> None:
    """Say whether the model compiles for the job's TPU and fits its memory. Nothing is rented."""
    from tpuline.cli.output import err, out, print_json
    from tpuline.components.check.verdicts import judge
    from tpuline.job.verdict import Verdict

    bucket, plan, manifest = prepare(job, overrides, stack)
    if manifest is None:
        verdict = Verdict(ok=True, tpu=plan.job.tpu.type, unproven=["A script is not compiled."])
        text = "The script's requirements resolve. A script is not compiled, so nothing is known of its memory."
    else:
        with err.status(f"Compiling for {plan.job.tpu.type}"):
            verdict = judge(bucket, plan, manifest, largest_batch)
        text = str(verdict)
        if verdict.ok and verdict.compiler and not verdict.largest_batch:
            text += "\n\nAdd --largest-batch to find the largest batch that fits."
    if as_json:
        print_json(verdict.model_dump())
    else:
        out.print(text)
    if not verdict.ok:
        raise typer.Exit(1)


def prepare(job: "Path", overrides: list[str] | None, stack: str | None) -> tuple["Bucket", "Plan", "Manifest | None"]:
    """Store the plan, resolve its requirements and convert its data. A script job gets no manifest."""
    from tpuline.cli.output import err
    from tpuline.cli.place import find_bucket, find_site
    from tpuline.components.check.script import check_requirements
    from tpuline.components.convert.dataset import convert
    from tpuline.job.errors import BadInput
    from tpuline.pipelines.plan import make_plan

    draft = make_plan(job, overrides or (), nodes=None if stack is None else find_site(stack).nodes)
    if (tpu := draft.plan.job.tpu).node and stack is None and "type" not in tpu.model_fields_set:
        raise BadInput(f"{job}: only its stack knows the type of node '{tpu.node}'. Give --stack, or set tpu.type.")
    bucket = find_bucket(None)
    draft.store(bucket)
    with err.status("Reading the data and the requirements"):
        check_requirements(bucket, draft.plan)
        data = draft.plan.job.model and draft.plan.job.data
        return bucket, draft.plan, convert(data, bucket) if data else None
