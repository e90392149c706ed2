"""`tpuline prune`."""

from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Stack


def prune(
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="How many of each job's runs and versions stay.")] = 5,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without it, only list.")] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Delete old runs, checkpoints, datasets, bundles and versions. What is served or in use stays."""
    from rich.filesize import decimal

    from tpuline.cli.output import err, out, print_json, print_table
    from tpuline.cli.place import find_bucket
    from tpuline.pipelines import prune as pruning

    bucket = find_bucket(stack)
    with err.working(f"Reading {bucket.url}") as tell:
        if yes:
            pruned = pruning.prune(bucket, keep, lambda key: tell(f"Deleting {key}"))
        else:
            pruned = pruning.preview(bucket, keep)
    total = sum(pruned.sizes.values())
    if as_json:
        print_json({"bytes": total, "deleted": list(pruned.sizes), "dry_run": not yes, "notes": pruned.notes})
        return
    if pruned.sizes:
        print_table((f"In {bucket.url}", "Size"), ((key, decimal(size)) for key, size in pruned.sizes.items()))
    if not pruned.sizes:
        summary = f"Nothing to delete in {bucket.url}."
    else:
        summary = f"Deleted {decimal(total)}." if yes else f"Add --yes to delete these {decimal(total)}."
    out.print(*pruned.notes, summary, sep="\n")
