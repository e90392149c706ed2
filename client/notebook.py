"""`tpuline.run`: a job on the accelerator that this process already has."""

from collections.abc import Mapping
from typing import Any

from tpuline.client.console import print_notes
from tpuline.client.identity import commit_of, user
from tpuline.client.results import Result
from tpuline.client.runs.display import Display
from tpuline.client.runs.summary import summarise
from tpuline.client.site import Site
from tpuline.client.staging import StrPath, open_staging
from tpuline.components.run import Run
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.reading import file_of, read_job
from tpuline.pipelines.attached import run_attached
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record
from tpuline.trainer.engine import Devices, open_engine


def run(job: StrPath | Mapping[str, Any], overrides: Mapping[str, Any] | None = None, *, force: bool = False) -> Result:
    """Convert, train, export and evaluate here: on the attached TPU, else the GPUs, else the CPU.

    `job` is a path or a dict. `overrides` holds job keys, such as {"train.epochs": 3}.
    Returns what `tpuline run --json` prints. Raises BadInput or TpulineError.
    """
    site = Site()
    with open_staging() as staging:
        source, settings = staging.job(job), staging.overrides(overrides or {})
        if (read := read_job(source, settings)).script:
            fix = "Start it directly, or use `tpuline run`."
            raise BadInput(f"{file_of(source)}: a script opens its devices itself. {fix}")

        import keras

        if keras.backend.backend() != "tensorflow":
            raise BadInput(f"Keras is running on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow, and restart.")
        engine, bucket, deployment = open_engine(read, Devices()), site.bucket, site.deployment
        draft = make_plan(source, settings, replicas=engine.replicas, force=force)
        print_notes(draft.notes)
        draft = draft.hosted(bucket.url) if staging.tables else draft
        record = new_record(bucket, draft, user=user(), git=commit_of(file_of(source)))
    attached = Run(bucket, record.run, "attached", record.plan)
    attached.deployment = deployment
    with Display(bucket) as display:
        record = run_attached(attached, engine, display.show)
    if failure := record.failure:
        raise (BadInput if failure.exit_status == BadInput.exit_status else TpulineError)(failure.message)
    return summarise(bucket, record)
