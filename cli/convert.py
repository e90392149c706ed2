"""tpuline convert"""

import time
from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Overrides, Stack, open_client
from tpuline.job.errors import BadInput

Out = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="A folder or a gs:// address for the dataset. By default, the bucket in which runs will find it.",
    ),
]


def convert(
    job: JobFile, out: Out = None, overrides: Overrides = None, stack: Stack = None, as_json: AsJson = False
) -> None:
    """Convert the job's data to TFRecords, and summarise it. Nothing is rented."""
    from tpuline.cli import output
    from tpuline.client.console import err
    from tpuline.cloud.storage.opening import local_bucket, open_bucket
    from tpuline.job.reading import read_sections

    sections, data = read_sections(job, overrides or ())
    if out and "://" not in out and Path(out).is_file():
        raise BadInput(f"--out: {out} is a file. Name a folder.")

    from tpuline.cloud.secrets import from_variables
    from tpuline.data import dataset, summary
    from tpuline.data.pretrained.source import take_snapshot
    from tpuline.job import layout
    from tpuline.serving.registry import precedent

    deployment = None if stack is None else open_client(stack).deployment
    address = out or (deployment and deployment.bucket)
    bucket = open_bucket(address) if address else local_bucket()
    dataset.kind_of(data)  # Importing it is start-up, which `seconds` leaves out.
    secrets = from_variables(sections.secrets)
    started = time.perf_counter()
    with err.working("Converting") as tell:
        snapshot = take_snapshot(sections, bucket, weights=False)
        served = precedent.Precedent.find(bucket, sections)
        manifest = precedent.convert(
            sections, bucket, served, deployment=deployment, progress=tell, pretrained=snapshot, secrets=secrets
        )
    seconds = time.perf_counter() - started
    folder = bucket.locate(layout.dataset(manifest.digest))
    manifest.warnings += served.warnings if served else []
    if as_json:
        shards = {
            split: [shard.path if shard.in_place else f"{folder}/{shard.path}" for shard in shards]
            for split, shards in manifest.shards.items()
        }
        place = bucket.locate(layout.manifest(manifest.digest))
        shown = {"warnings": list(map(str, manifest.warnings)), "shards": shards, "manifest": place, "seconds": seconds}
        output.print_json(manifest.model_dump() | shown)
        return
    output.out.print(summary.sizes(manifest), end="\n\n")
    output.print_table(summary.HEADERS, summary.column_rows(manifest))
    output.out.print("", *summary.remarks(manifest), f"The dataset is in {folder} ({seconds:.2f} s).", sep="\n")
