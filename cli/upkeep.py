"""`tpuline cost` and `prune`."""

from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Stack, open_client


def cost(
    month: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM", help="Report this month instead of the current one. Months are in UTC."),
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what each job's TPUs and machines cost in a month."""
    from tpuline.cli.output import out, print_json, print_table

    result = open_client(stack).cost(month)
    if as_json:
        print_json(result)
        return
    if jobs := result["jobs"]:
        rows = ((name, job["runs"], f"{job['hours']:,.2f}", f"${job['usd']:,.2f}") for name, job in jobs.items())
        print_table(("Job", "Runs", "Node hours", "Cost"), rows)
    local = " These runs were local: nothing was billed." if stack is None and jobs else ""
    out.print(f"About ${result['usd']:,.2f} for nodes in {result['month']}.{local}")


def prune(
    keep: Annotated[int, typer.Option(metavar="N", help="Keep each job's newest N runs and versions.")] = 5,
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete the files. Without this option, they are only listed.")
    ] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Delete old runs, checkpoints, datasets, code and versions.

    Anything that is served or still in use is kept.
    """
    from rich.filesize import decimal

    from tpuline.cli.output import out, print_json, print_table

    result = (client := open_client(stack)).prune(keep, yes)
    if as_json:
        print_json(result)
        return
    summary, total = f"Nothing to delete in {client.bucket.url}.", decimal(result["bytes"])
    if sizes := result["sizes"]:
        print_table((f"In {client.bucket.url}", "Size"), ((key, decimal(size)) for key, size in sizes.items()))
        summary = f"Deleted {total}." if yes else f"Add --yes to delete these {total}."
    out.print(*result["notes"], summary, sep="\n")
