"""Writes the pipeline as a file that any KFP backend takes, with one job as its default parameters."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from tpuline.client.console import print_notes
from tpuline.client.results import Result, plain
from tpuline.client.site import Site
from tpuline.cloud.leasing.by_hand import named_nodes
from tpuline.components.perform import as_parameter
from tpuline.pipelines.code.outputs import note_written
from tpuline.pipelines.plan import make_plan


def write_spec(site: Site, job_file: Path, overrides: Sequence[str], out: Path) -> Result:
    deployment, bucket = site.deployment, site.bucket
    draft = make_plan(job_file, overrides, nodes=named_nodes(bucket, deployment) if site.stack else None)
    print_notes(draft.notes)
    draft = draft.hosted(deployment.bucket) if site.stack else draft
    draft.store_pinned(bucket, "compiled")

    from tpuline.pipelines.graph import compiled

    parameters = {"bucket": as_parameter(deployment.bucket), "plan": draft.digest}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(yaml.safe_dump(compiled(deployment, **parameters)))
    note_written([out])
    return plain({"path": out, "parameters": parameters})
