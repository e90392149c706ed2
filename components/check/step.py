"""The check step: a refusal here ends the run before any node exists.

The model is built only in child processes, so that the caller needs no framework and survives an abort.
"""

import time
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.masking import masked
from tpuline.cloud.processes import environment
from tpuline.cloud.secrets import read_secrets
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import NO_ROOM, disk_full, is_full
from tpuline.components.check.child import Child
from tpuline.components.check.disk import check_script_data, disk_problems
from tpuline.components.check.estimate import starvation
from tpuline.components.check.memory.compiler import compiler_name
from tpuline.components.check.script import check_command
from tpuline.components.check.stages import lacks_weights
from tpuline.components.monthly import admit
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import BadInput
from tpuline.job.problem import Refusal
from tpuline.models.tasks import task_of
from tpuline.trainer.cache import cached_code
from tpuline.trainer.packages.resolve import TPU_BUILD, lock_of

REHEARSE = "tpuline.components.check.stages:rehearse"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "-1"}


def check(run: Run) -> str:
    run.warn(*map(str, run.plan.job.exposed_secrets))
    secrets = read_secrets(run.bucket, run.plan.job.secrets)
    admit(run, time.time())
    check_requirements(run.bucket, run.plan)
    if run.plan.job.script:
        if run.plan.job.data:
            check_script_data(run.plan.job.rented, run.manifest())
        return "requirements resolve; a script is not compiled"
    try:
        with environment(**secrets):
            verdict = job_verdict(run.bucket, run.plan, run.model_manifest())
    except BadInput as error:
        print(*getattr(error, "__notes__", ()), end="")
        raise
    run.note(verdict=verdict)
    if not verdict.ok:
        raise Refusal(verdict.problems)
    return verdict.summary


def job_verdict(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool = False) -> Verdict:
    """From the bucket if it is there. `search` asks for the largest batch even when the job's own fits."""
    verdict = _stored_verdict(bucket, plan, manifest, search)
    if lacks_weights(bucket, manifest):
        verdict.unproven.append("Only the model's config was read. A run checks its weights before it rents.")
    if verdict.disk and (problems := disk_problems(plan.job.rented, verdict.disk)):
        verdict.ok, verdict.problems = False, [*verdict.problems, *problems]
    # It depends on the run's length and the data's size, and the stored verdict does not.
    verdict.warnings += starvation(plan.job, manifest, verdict)
    return verdict


def _stored_verdict(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool) -> Verdict:
    key = layout.verdict(_verdict_name(plan, manifest) + "-config" * lacks_weights(bucket, manifest))
    known = bucket.find(key, Verdict)
    if known and not (search and known.ok and known.hbm_bytes and known.largest_batch is None):
        return known.model_copy(update={"cached": True})
    # A stage that is cut short leaves its temporary files.
    with TemporaryDirectory() as scratch, Child.spawn(REHEARSE, ON_THE_CPU | {"TMPDIR": scratch}) as child:
        child.ask(bucket, plan, manifest, search)
        verdict = masked(child.answer())
        # That says nothing of the model, and must not be stored as if it did.
        if not verdict.ok and (NO_ROOM.search(str(verdict)) or is_full(Path(scratch))):
            raise disk_full()
    rented = accelerator(plan.job.rented.type)
    verdict.tpu, verdict.device, verdict.batch_size = rented.name, rented.device, plan.job.batch_size
    verdict.estimated |= not compiler_name(rented)
    # A secret's value may be the cause of a refusal, and is no part of the name.
    if not verdict.crashed and (verdict.ok or not plan.job.secrets):
        bucket.save(key, verdict)
    return verdict


def _verdict_name(plan: Plan, manifest: Manifest) -> str:
    """All that a verdict depends on, which the seed and the data's values are not."""
    job = plan.job
    columns = [(column.name, column.type) for column in manifest.columns]
    data = (task_of(manifest).spec, manifest.kind, manifest.features, manifest.targets, columns, manifest.text_lengths)
    training = (
        job.model,
        job.batch_size,
        job.train.precision,
        job.train.learning_rate,
        job.train.augment,
        bool(job.train.class_weight),
        (job.engine, job.train.shard, job.train.accumulate, job.train.remat),
        job.rented.type,
        job.sweep and job.sweep.space,
    )
    length = job.model and job.model.build and job.train.steps
    compiler = compiler_name(accelerator(job.rented.type))
    versions = (plan.tpuline, plan.code, version("keras"), version("tensorflow"), version("jax"), compiler)
    return digest(repr((data, training, length, versions)))


def check_requirements(bucket: Bucket, plan: Plan) -> None:
    """Resolve the job's requirements for the node, and look over a script's command. Raises BadInput."""
    script, tpu = plan.job.script, plan.job.rented.type
    if script and plan.code:
        check_command(script.run, cached_code(bucket, plan.code))
    lock = lock_of(bucket, plan)
    if script and lock and TPU_BUILD in lock.pins and (hosts := accelerator(tpu).hosts) > 1:
        raise BadInput(
            f"tpu.type: {tpu} has {hosts} hosts and a script runs on each, but TensorFlow drives a slice from one. "
            "Choose a type with one host, or bring the model as model.build."
        )
