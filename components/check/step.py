"""The check step: a refusal here ends the run before any node exists."""

from tpuline.components.check.script import check_requirements
from tpuline.components.check.verdicts import judge
from tpuline.components.run import Run
from tpuline.job.errors import BadInput
from tpuline.job.verdict import Refusal


def check(run: Run) -> str:
    check_requirements(run.bucket, run.plan)
    if run.plan.job.script:
        return "requirements resolve; a script is not compiled"
    try:
        verdict = judge(run.bucket, run.plan, run.manifest())
    except BadInput as error:
        print(*getattr(error, "__notes__", ()), end="")
        raise
    run.note(verdict=verdict)
    if not verdict.ok:
        raise Refusal(verdict.problems)
    return verdict.summary
