"""The pipeline's steps in this process, on the devices at hand. Nothing is rented, and KFP is not needed."""

from collections.abc import Callable

from tpuline.cloud.secrets import read_secrets
from tpuline.components.convert.step import convert
from tpuline.components.evaluate.step import evaluate
from tpuline.components.export.step import export
from tpuline.components.outcome import close, run_step
from tpuline.components.release.step import release
from tpuline.components.run import Run
from tpuline.components.train.winner import choose_winner
from tpuline.job.documents.node import Progress
from tpuline.job.documents.receipt import Receipt
from tpuline.job.documents.record import STEPS, Record
from tpuline.models.tasks import task_of
from tpuline.models.usercode import blame
from tpuline.trainer.code import open_code
from tpuline.trainer.engine import Engine

Watch = Callable[[Record, Progress | None], None]


def check(run: Run) -> str:
    """Training shows what would fail, so this looks only for what would mislead."""
    job = run.plan.job
    read_secrets(run.bucket, job.secrets)
    if job.model and job.model.build:
        from tpuline.models.build import build_model
        from tpuline.models.sanity.outputs import check_outputs

        spec, code = task_of(run.model_manifest()).spec, open_code(run.bucket, run.plan)
        with blame(code):
            run.warn(*map(str, check_outputs(build_model(job, spec, code, checked=True), spec)))
    return "nothing is rented, so training is its own check"


def run_attached(run: Run, engine: Engine, watch: Watch) -> Record:
    def train(run: Run) -> str:
        from tpuline.trainer.work import work_of

        record = run.record()
        done = work_of(run.plan.job)(
            run.bucket, run.id, run.plan, run.model_manifest(), engine, lambda now: watch(record, now)
        )
        kept = done.model_dump(include={"train_seconds", "device", "replicas", "warnings"})
        run.note(receipt=Receipt(attempts=1, steps=done.step, **kept))
        return f"{done.step:,} steps on {done.device}" + (f"; {choose_winner(run)}" if run.plan.job.sweep else "")

    steps = {step.__name__: step for step in (check, convert, evaluate, export, train)}
    for name in STEPS[:-1]:
        watch(record := run_step(steps[name], run), None)
        if record.status != "running":
            break
    run_step(release, run)
    close(run)
    return run.record()
