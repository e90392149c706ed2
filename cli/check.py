"""`tpuline check`."""

from typing import Annotated

import typer

from tpuline.cli.options import STACK_FORMS, AsJson, JobFile, Overrides, open_client

LargestBatch = Annotated[
    bool,
    typer.Option(
        "--largest-batch", help="Search for the largest batch that fits, even if the job's own does. It takes minutes."
    ),
]
Declaring = Annotated[
    str | None,
    typer.Option("--stack", help=f"Look up tpu.node and train.start_from in this Pulumi stack. {STACK_FORMS}"),
]


def check(
    job: JobFile,
    overrides: Overrides = None,
    largest_batch: LargestBatch = False,
    stack: Declaring = None,
    as_json: AsJson = False,
) -> None:
    """Check that the model compiles for its TPU and fits in memory.

    A job with a `machine` section is checked for that machine instead. The check runs locally and rents nothing.
    """
    from tpuline.cli.output import out, print_json
    from tpuline.client.jobs.check import SCRIPT_NOT_COMPILED, check
    from tpuline.client.results import plain

    verdict = check(open_client(stack), job, overrides or (), largest_batch)
    if as_json:
        print_json(plain(verdict.model_dump()))
    elif SCRIPT_NOT_COMPILED in verdict.unproven:
        out.print("The script's requirements resolve. A script is not compiled, so nothing is known of its memory.")
        for warning in verdict.warnings:
            out.print(f"Warning: {warning}")
    else:
        out.print(str(verdict))
        if verdict.ok and verdict.hbm_bytes and verdict.largest_batch is None:
            out.print("\nAdd --largest-batch to find the largest batch that fits.")
    if not verdict.ok:
        raise typer.Exit(1)
