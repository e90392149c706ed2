"""Runs a job's trials side by side. This is a child process, so that its caller needs no TensorFlow."""

import re
import time
from contextlib import ExitStack
from pathlib import Path

from tpuline.cloud.bucket import Bucket
from tpuline.components.check.child import Child, Crash
from tpuline.components.check.compiler import open_compiler
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan
from tpuline.job.verdict import Problem, Refusal, Verdict
from tpuline.trainer.code import open_code
from tpuline.trainer.lean import import_keras

FATAL = re.compile(r"^F\d{4} [^\]]+\] (.+)", re.MULTILINE)
"""How TensorFlow and libtpu log the reason for an abort."""
FRAME = re.compile(r'File "(.+)", line (\d+)')


def examine(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool) -> Verdict:
    with ExitStack() as children:
        compiler = children.enter_context(open_compiler())
        # Only now, so that JAX and TensorFlow load at the same time.
        import_keras()
        from tpuline.components.check.trials import Trials

        code = open_code(bucket, plan)
        started = time.perf_counter()
        trials = Trials(plan.job, manifest, code, compiler, search)
        functions = {
            "compiling the training step": trials.compile,
            "tracing under TPUStrategy": trials.distribute,
            "exporting": trials.export,
        }
        running = {doing: children.enter_context(Child.fork(function)) for doing, function in functions.items()}
        for child in running.values():
            child.ask()
        outcomes = (_outcome(child, doing, code) for doing, child in running.items())
        verdict = next(outcomes)
        # A later trial's complaint is mostly an echo of an earlier one's.
        while verdict.ok and (outcome := next(outcomes, None)):
            verdict.ok, verdict.problems, verdict.crashed = outcome.ok, outcome.problems, outcome.crashed
            verdict.unproven += outcome.unproven
        verdict.seconds = time.perf_counter() - started
        return verdict


def _outcome(child: Child, doing: str, code: Path | None) -> Verdict:
    try:
        return child.answer()
    except Refusal as refusal:
        return Verdict(ok=False, problems=refusal.problems)
    except Crash as crash:
        return crash_verdict(crash, doing, code)


def crash_verdict(crash: Crash, doing: str, code: Path | None) -> Verdict:
    before, fatal, stack = str(crash).partition("Fatal Python error: ")
    frames = [(Path(file), line) for file, line in FRAME.findall(stack)]
    own = [f"{file.relative_to(code)}, line {line}" for file, line in frames if code and file.is_relative_to(code)]
    words = FATAL.findall(before) or before.strip().splitlines()
    said = "".join(f" Its last words: {line[:500]}" for line in words[-1:])
    if fatal:
        why = f"The process died ({stack.splitlines()[0]}) while {doing}.{said}"
        fix = "Remove or replace the op that it died in. On a node it would end the training."
    else:
        why = f"The process ended while {doing}.{said}"
        fix = "If this machine ran out of memory, use a larger one: the check holds four copies of the weights."
    return Verdict(ok=False, crashed=True, problems=[Problem(where=own[0] if own else "the model", why=why, fix=fix)])
