"""`tpuline convert`."""

from typing import Annotated

import typer

from tpuline.cli.options import AsJson, JobFile, Overrides, Stack

Out = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="Write the dataset to this folder or gs:// address. By default it goes in the bucket, for runs to reuse.",
    ),
]


def convert(
    job: JobFile, out: Out = None, overrides: Overrides = None, stack: Stack = None, as_json: AsJson = False
) -> None:
    """Convert the job's data to TFRecords, and summarise it.

    No node is rented.
    """
    from tpuline.cli import output
    from tpuline.client.jobs.convert import convert
    from tpuline.client.site import Site

    converted = convert(Site(stack), job, overrides or (), out)
    if as_json:
        output.print_json(converted.as_result())
        return
    from tpuline.data import summary

    manifest, closing = converted.manifest, f"The dataset is in {converted.folder} ({converted.seconds:.2f} s)."
    output.out.print(summary.sizes(manifest), end="\n\n")
    output.print_table(summary.HEADERS, summary.column_rows(manifest))
    output.out.print("", *summary.remarks(manifest), closing, sep="\n")
