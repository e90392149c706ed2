"""The check step: a refusal here ends the run before any node exists.

The model is built only in child processes, so that the caller needs no framework and survives an abort.
"""

import ast
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.masking import masked
from tpuline.cloud.processes import environment
from tpuline.cloud.secrets import read_secrets
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import NO_ROOM, disk_full, is_full
from tpuline.components.check.child import SIGNALLED, Child, Crash
from tpuline.components.check.disk import check_script_data, disk_problems
from tpuline.components.check.estimate import starvation
from tpuline.components.check.memory.compiler import compiler_name, open_compiler
from tpuline.components.check.space import add_largest, check_space
from tpuline.components.monthly import admit
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.verdict import Verdict
from tpuline.job.errors import BadInput, suggest
from tpuline.job.pretrained import WEIGHTS
from tpuline.job.problem import Problem, Refusal
from tpuline.job.schema import Job
from tpuline.models.lean import import_keras
from tpuline.models.tasks import task_of
from tpuline.trainer.cache import cached_code, cached_pretrained
from tpuline.trainer.code import open_code
from tpuline.trainer.packages.resolve import TPU_BUILD, lock_of

REHEARSE = "tpuline.components.check.step:rehearse"
ON_JAX = "tpuline.components.check.step:compile_on_jax"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "-1"}
FRAME = re.compile(r'File "(.+)", line (\d+)')
PYTHON_FILE = re.compile(r"\s*python[\d.]*\s+(?:-[uBO]+\s+)*((?:\./)?\w[\w./-]*\.py)(?:\s|$)")
BARE_FILE = re.compile(r"\s*(\w[\w.-]*\.py)(?:\s|$)")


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
    if _lacks_weights(bucket, manifest):
        verdict.unproven.append("Only the model's config was read. A run checks its weights before it rents.")
    if verdict.disk and (problems := disk_problems(plan.job.rented, verdict.disk)):
        verdict.ok, verdict.problems = False, [*verdict.problems, *problems]
    # It depends on the run's length and the data's size, and the stored verdict does not.
    verdict.warnings += starvation(plan.job, manifest, verdict)
    return verdict


def _stored_verdict(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool) -> Verdict:
    key = layout.verdict(_verdict_name(plan, manifest) + "-config" * _lacks_weights(bucket, manifest))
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


def _lacks_weights(bucket: Bucket, manifest: Manifest) -> bool:
    """`tpuline check` copies none of a pretrained model's."""
    if not (snapshot := manifest.pretrained):
        return False
    folder = layout.pretrained(snapshot.digest)
    return not all(bucket.exists(f"{folder}/{name}") for name in snapshot.weights or [WEIGHTS])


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


def rehearse(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool) -> Verdict:
    """Runs the stages side by side, each in a copy of this process."""
    with ExitStack() as children:
        on_jax = compiler = None
        if plan.job.engine == "jax":
            on_jax = children.enter_context(Child.spawn(ON_JAX, {"JAX_PLATFORMS": "cpu"}))
            on_jax.ask(bucket, plan, manifest, search)
        else:
            compiler = children.enter_context(open_compiler(accelerator(plan.job.rented.type)))
        # Only now, so that JAX and TensorFlow load at the same time.
        import_keras()
        from tpuline.components.check.tensorflow.rehearsal import REHEARSED_BYTES, Rehearsal, too_large_to_export
        from tpuline.components.check.timing import time_input

        code = open_code(bucket, plan)
        started = time.perf_counter()
        folder = Path(children.enter_context(TemporaryDirectory()))
        rehearsal = Rehearsal(plan.job, bucket, manifest, code, compiler, search, folder)

        def start(stage: Callable[..., object], *arguments: object) -> Child:
            child = children.enter_context(Child.fork(stage))
            child.ask(*arguments)
            return child

        def compile_job(job: Job) -> Verdict:
            if on_jax:
                on_jax.ask(bucket, plan.model_copy(update={"job": job}), manifest, False)
                return _outcome("compiling the training step", on_jax, code)
            return _outcome(
                "compiling the training step", start(replace(rehearsal, job=job, search=False).compile), code
            )

        reading = start(partial(time_input, bucket, manifest))
        if on_jax:
            verdict, later = _outcome("compiling the training step", on_jax, code), {}
            if manifest.task == "next_token":
                pass  # Its export copies tensors, and builds no model.
            elif verdict.work and verdict.work.state_bytes > REHEARSED_BYTES:
                verdict.unproven.append(too_large_to_export(verdict.work.state_bytes))
            elif verdict.ok:
                later = {"exporting": start(rehearsal.export)}
        else:
            first = start(rehearsal.compile)
            later = {"tracing under the strategy": start(rehearsal.distribute), "exporting": start(rehearsal.export)}
            verdict = _outcome("compiling the training step", first, code)
        # A later stage's complaint is mostly an echo of an earlier one's.
        for doing, child in later.items():
            if verdict.ok:
                _add(verdict, _outcome(doing, child, code))
        verdict.input = reading.answer() if verdict.work else None
        if verdict.ok and plan.job.model and plan.job.model.build and manifest.examples["test"]:
            _add(verdict, _outcome("running the model", start(rehearsal.score, verdict), code))
        if verdict.ok and plan.job.sweep:
            _add(verdict, _outcome("reading the sweep's space", start(partial(check_space, plan.job, code)), code))
        if verdict.ok and plan.job.sweep:
            add_largest(verdict, plan.job, compile_job)
        verdict.seconds = time.perf_counter() - started
        return verdict


def compile_on_jax(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool) -> Verdict:
    """In a process of its own, since Keras has one backend in each."""
    with open_compiler(accelerator(plan.job.rented.type)) as compiler:
        import_keras("jax")
        from tpuline.components.check.jax.rehearsal import assess_job

        whole = manifest.pretrained and not _lacks_weights(bucket, manifest)
        base = cached_pretrained(bucket, manifest.pretrained) if manifest.pretrained and whole else None
        return assess_job(plan.job, task_of(manifest).spec, open_code(bucket, plan), compiler, search, base)


def _add(verdict: Verdict, later: Verdict) -> None:
    verdict.ok, verdict.problems = later.ok, later.problems
    verdict.crashed |= later.crashed
    verdict.warnings += later.warnings
    verdict.unproven += later.unproven


def _outcome(doing: str, child: Child, code: Path | None) -> Verdict:
    try:
        return child.answer()
    except Refusal as refusal:
        return Verdict(ok=False, problems=refusal.problems)
    except Crash as crash:
        return _crash_verdict(crash, doing, code)


def _crash_verdict(crash: Crash, doing: str, code: Path | None) -> Verdict:
    _, fatal, stack = str(crash).partition(SIGNALLED)
    frames = [(Path(file), line) for file, line in FRAME.findall(stack)]
    own = [f"{file.relative_to(code)}, line {line}" for file, line in frames if code and file.is_relative_to(code)]
    said = crash.last_words and f" Its last words: {crash.last_words}"
    if fatal:
        why = f"The process died ({stack.splitlines()[0]}) while {doing}.{said}"
        fix = "Remove or replace the op that it died in. On a node it would end the training."
    else:
        why = f"The process ended while {doing}.{said}"
        fix = "If this machine ran out of memory, use a larger one: the check holds four copies of the weights."
    return Verdict(ok=False, crashed=True, problems=[Problem(where=own[0] if own else "the model", why=why, fix=fix)])


def check_requirements(bucket: Bucket, plan: Plan) -> None:
    """Resolve the job's requirements for the node, and look over a script's command. Raises BadInput."""
    script, tpu = plan.job.script, plan.job.rented.type
    if script and plan.code:
        _check_command(script.run, cached_code(bucket, plan.code))
    lock = lock_of(bucket, plan)
    if script and lock and TPU_BUILD in lock.pins and (hosts := accelerator(tpu).hosts) > 1:
        raise BadInput(
            f"tpu.type: {tpu} has {hosts} hosts and a script runs on each, but TensorFlow drives a slice from one. "
            "Choose a type with one host, or bring the model as model.build."
        )


def _check_command(command: str, code: Path) -> None:
    parsed = subprocess.run(["bash", "-n", "-c", command], capture_output=True, text=True)
    if parsed.returncode:
        raise BadInput(f"script.run: bash cannot read the command. Check its quotes.\n{parsed.stderr.strip()}")
    if (bare := BARE_FILE.match(command)) and (code / bare[1]).is_file():
        raise BadInput(f"script.run: bash would not find {bare[1]}. Write `python {bare[1]}`.")
    if named := PYTHON_FILE.match(command):
        _check_file(named[1], code)


def _check_file(name: str, code: Path) -> None:
    if not (code / name).is_file():
        files = [file.relative_to(code).as_posix() for file in code.rglob("*.py")]
        fix = suggest(name, files) if files else "Put it there."
        raise BadInput(f"script.run: there is no {name} in the job file's folder. {fix}")
    if b"\0" in (source := (code / name).read_bytes()):
        raise BadInput(f"Python cannot read {name}, which looks like UTF-16. Save it as UTF-8.")
    try:
        ast.parse(source, name, feature_version=(3, 11))
    except SyntaxError as error:
        raise BadInput(f"{name}, line {error.lineno}: {error.msg}. Correct it: a node runs Python 3.11.") from None
