"""What each job's nodes cost in a month."""

import re
import time

from tpuline.client.results import Result
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.run import read_records
from tpuline.components.spending import month_costs, month_of
from tpuline.job.errors import BadInput


def cost(bucket: Bucket, month: str | None) -> Result:
    now = time.time()
    month = month_of(now) if month is None else month
    if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise BadInput(f"--month {month}: write the year and the month, as in --month 2026-03.")
    jobs: dict[str, dict[str, float]] = {}
    for each in sorted(month_costs(bucket, read_records(bucket), month, now).values(), key=lambda each: each.name):
        job = jobs.setdefault(each.name, {"usd": 0, "hours": 0, "runs": 0})
        job.update(usd=job["usd"] + each.usd, hours=job["hours"] + each.hours, runs=job["runs"] + 1)
    return {"month": month, "usd": sum(job["usd"] for job in jobs.values()), "jobs": jobs}
