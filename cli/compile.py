"""`tpuline compile`: the pipeline as a file that any KFP backend takes."""

from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Overrides, Stack, open_client


def compile_pipeline(
    job: JobFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the spec.")] = Path("pipeline.yaml"),
    overrides: Overrides = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Write the KFP pipeline spec, and store the job that its default parameters name."""
    import yaml

    from tpuline.cli.output import print_json
    from tpuline.client.console import print_notes
    from tpuline.cloud.leasing.by_hand import named_nodes
    from tpuline.components.perform import as_parameter
    from tpuline.pipelines.code.outputs import note_written
    from tpuline.pipelines.plan import make_plan

    client = open_client(stack)
    deployment, bucket = client.deployment, client.bucket
    draft = make_plan(job, overrides or (), nodes=named_nodes(bucket, deployment) if stack else None)
    print_notes(draft.notes)
    draft = draft.hosted(deployment.bucket) if stack else draft
    draft.store_pinned(bucket, "compiled")

    from tpuline.pipelines.graph import compiled

    parameters = {"bucket": as_parameter(deployment.bucket), "plan": draft.digest}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(yaml.safe_dump(compiled(deployment, **parameters)))
    note_written([out])
    if as_json:
        print_json({"path": out, "parameters": parameters})
    else:
        print(f"Wrote {out}, for plan {draft.digest} in {deployment.bucket}.")
