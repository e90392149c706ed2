"""The stages of a model's check: compiling, tracing, exporting and scoring it, each in a process of its own."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.check.child import SIGNALLED, Child, Crash
from tpuline.components.check.memory.compiler import open_compiler
from tpuline.components.check.space import add_largest, check_space
from tpuline.job import layout
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.verdict import Verdict
from tpuline.job.pretrained import WEIGHTS
from tpuline.job.problem import Problem, Refusal
from tpuline.job.schema import Job
from tpuline.models.lean import import_keras
from tpuline.models.tasks import task_of
from tpuline.trainer.cache import cached_pretrained
from tpuline.trainer.code import open_code

ON_JAX = f"{__name__}:compile_on_jax"
FRAME = re.compile(r'File "(.+)", line (\d+)')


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

        whole = manifest.pretrained and not lacks_weights(bucket, manifest)
        base = cached_pretrained(bucket, manifest.pretrained) if manifest.pretrained and whole else None
        return assess_job(plan.job, task_of(manifest).spec, open_code(bucket, plan), compiler, search, base)


def lacks_weights(bucket: Bucket, manifest: Manifest) -> bool:
    """Whether the bucket lacks a pretrained model's weights, which `tpuline check` does not copy there."""
    if not (snapshot := manifest.pretrained):
        return False
    folder = layout.pretrained(snapshot.digest)
    return not all(bucket.exists(f"{folder}/{name}") for name in snapshot.weights or [WEIGHTS])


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
    said = crash.last_words and f" Its last output: {crash.last_words}"
    if fatal:
        why = f"The process died ({stack.splitlines()[0]}) while {doing}.{said}"
        fix = "Remove or replace the op that it died in. On a node it would end the training."
    else:
        why = f"The process ended while {doing}.{said}"
        fix = "If this machine ran out of memory, use a larger one: the check holds four copies of the weights."
    return Verdict(ok=False, crashed=True, problems=[Problem(where=own[0] if own else "the model", why=why, fix=fix)])
