"""`tpuline compile`: the pipeline as a file that any KFP backend takes."""

from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Overrides, Stack, open_client


def compile_pipeline(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the spec to this file.")] = Path("pipeline.yaml"),
    overrides: Overrides = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Write the job's pipeline as a Kubeflow Pipelines (KFP) spec.

    The job is stored in the bucket, and the spec's default parameters name it.
    """
    from tpuline.cli.output import print_json
    from tpuline.client.jobs.compile import write_spec

    result = write_spec(site := open_client(stack), job, overrides or (), out)
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {out}, for plan {result['parameters']['plan']} in {site.deployment.bucket}.")
