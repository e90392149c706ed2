"""What the check adds for a sweep: that its space suits the model, and how its largest settings fare."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem
from tpuline.job.schema import Job
from tpuline.job.space import largest, varied
from tpuline.job.sweep import described

if TYPE_CHECKING:
    import keras


def check_space(job: Job, code: Path | None) -> Verdict:
    """Raises BadInput. It runs the model's file, so it is for a process of its own."""
    from tpuline.trainer.sweep.settings import check_options

    check_options(job, code)
    return Verdict(ok=True)


def check_rankable(job: Job, model: "keras.Model") -> None:
    from tpuline.models.tasks.generation import noise_shape
    from tpuline.trainer.step import can_validate

    if job.sweep and noise_shape(model):
        raise BadInput(
            "sweep: trials are ranked by their answers on validation, and a generator gives none. Remove it."
        )
    if job.sweep and not can_validate(model):
        raise BadInput("sweep: trials are ranked on validation. Compile the model with a loss, or give it a test_step.")


def add_largest(verdict: Verdict, job: Job, compile_job: Callable[[Job], Verdict]) -> None:
    """That they do not fit is only a warning, since the search goes on past such a trial."""
    assert job.model
    settings = largest(job, accelerator(job.rented.type).replicas)
    # A rate changes no program. But a user's model may hold a schedule, which no rate can replace.
    if not job.model.build:
        settings.pop("train.learning_rate", None)
    if (other := varied(job, settings)).as_set() == job.as_set():
        return
    where = f"sweep.space, at its largest ({described(settings)})"
    try:
        found = compile_job(other)
    except BadInput as error:
        raise BadInput(f"{where}: {error}") from None
    verdict.largest_settings, verdict.largest_hbm_bytes = settings, found.hbm_bytes
    verdict.crashed |= found.crashed
    if found.shard == "weights" and "train.shard" not in settings:
        verdict.shard = found.shard
    for problem in (*found.problems, *(warning for warning in found.warnings if warning.too_large)):
        if problem.too_large:
            why = f"{problem.why} A trial that does not fit is recorded, and the search goes on."
            verdict.warnings.append(Problem(where=where, why=why, fix=f"Narrow the space. Or: {problem.fix}"))
        else:
            verdict.ok = False
            verdict.problems.append(problem.model_copy(update={"where": f"{where}: {problem.where}"}))
