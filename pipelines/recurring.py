"""What a job needs in order to run again and again with nobody there."""

from pathlib import Path

from tpuline.job.errors import BadInput
from tpuline.job.site import Site
from tpuline.pipelines.plan import Draft


def recurring_draft(job_file: Path | str, draft: Draft, site: Site) -> Draft:
    tpu = draft.plan.job.tpu
    if tpu.node and tpu.after == "delete":
        raise BadInput(
            f"{job_file}: the first scheduled run would delete node '{tpu.node}', and no later run would find it. "
            "Set tpu.after to stop or keep, or remove tpu.node so that each run rents its own."
        )
    return draft.hosted(site.bucket)
