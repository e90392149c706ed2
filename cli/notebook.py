"""`tpuline.run`: a job on the accelerator that this process already has."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpuline.cli.display import Display
from tpuline.cli.identity import commit_of, user
from tpuline.cli.output import plain, print_notes
from tpuline.cli.summary import summarise
from tpuline.cloud.bucket import local_bucket
from tpuline.cloud.emulator.local import local_deployment
from tpuline.components.run import Run
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.reading import read_job
from tpuline.pipelines.attached import run_attached
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.submit import new_record
from tpuline.trainer.engine import Devices, open_engine


def run(
    job: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None, *, force: bool = False
) -> dict[str, Any]:
    """Convert, train, export and evaluate here: on the attached TPU, else the GPUs, else the CPU.

    `overrides` holds job keys, such as {"train.epochs": 3}. Returns what `tpuline run --json` prints.
    Raises BadInput or TpulineError.
    """
    settings = [f"{key}={json.dumps(value, default=str)}" for key, value in (overrides or {}).items()]
    if (read := read_job(Path(job), settings)).script:
        raise BadInput(f"{job}: a script opens its devices itself. Start it directly, or use `tpuline run`.")

    import keras

    if keras.backend.backend() != "tensorflow":
        raise BadInput(f"Keras is running on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow, and restart.")
    engine, bucket = open_engine(read, Devices()), local_bucket()
    deployment = local_deployment(bucket)
    draft = make_plan(Path(job), settings, replicas=engine.replicas, force=force)
    print_notes(draft.notes)
    record = new_record(bucket, draft, user=user(), git=commit_of(Path(job)))
    attached = Run(bucket, record.run, "attached", record.plan)
    attached.deployment = deployment
    with Display(bucket) as display:
        record = run_attached(attached, engine, display.show)
    if failure := record.failure:
        raise (BadInput if failure.exit_status == BadInput.exit_status else TpulineError)(failure.message)
    return plain(summarise(bucket, record))
