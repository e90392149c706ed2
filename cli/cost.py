"""`tpuline cost`."""

import re
import time
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Stack
from tpuline.job.errors import BadInput


def cost(
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="By default, this month, in UTC.")] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Sum what each job's nodes cost in a month, by the runs' receipts."""
    if month is not None and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise BadInput(f"--month {month}: write the year and the month, as in --month 2026-03.")
    from tpuline.cli.output import out, print_json, print_table
    from tpuline.cli.place import find_bucket
    from tpuline.components.run import read_records
    from tpuline.components.spending import month_costs, month_of

    bucket, now = find_bucket(stack), time.time()
    month = month or month_of(now)
    jobs: dict[str, dict[str, float]] = {}
    for each in sorted(month_costs(bucket, read_records(bucket), month, now).values(), key=lambda each: each.name):
        job = jobs.setdefault(each.name, {"usd": 0, "hours": 0, "runs": 0})
        job.update(usd=job["usd"] + each.usd, hours=job["hours"] + each.hours, runs=job["runs"] + 1)
    usd = sum(job["usd"] for job in jobs.values())
    if as_json:
        print_json({"month": month, "usd": usd, "jobs": jobs})
        return
    if jobs:
        rows = ((name, job["runs"], f"{job['hours']:,.2f}", f"${job['usd']:,.2f}") for name, job in jobs.items())
        print_table(("Job", "Runs", "Node hours", "Cost"), rows)
    local = " These runs were local: nothing was billed." if stack is None and jobs else ""
    out.print(f"About ${usd:,.2f} for nodes in {month}.{local}")
