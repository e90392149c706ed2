"""The verdict on one training step: lower it, compile it, and say what came of it."""

import functools
import re
from typing import Any

from tpuline.cloud.accelerators import ACCELERATORS, Accelerator
from tpuline.components.check import hlo
from tpuline.components.check.cautions import cautions, tight_fit
from tpuline.components.check.child import Child
from tpuline.components.check.compiler import Compilation, compiler_name
from tpuline.components.check.explain import explain_compilation
from tpuline.components.check.lowering import Subject, lower
from tpuline.components.check.places import place_of_operation
from tpuline.components.check.search import Probe, largest_size
from tpuline.job.verdict import Problem, Refusal, Tensor, Verdict, size

NOT_RUN = (
    "Nothing ran on a TPU. Faults of its runtime, of the exchange between replicas and of the numbers do not show."
)
NEWER = "The compiler here is newer than the node's, which may need other memory, or refuse what this one takes."
NO_COMPILER = (
    "libtpu is not installed (it exists for Linux on x86-64 only), so the step was only lowered to XLA. "
    "That shows that its ops have kernels, and not that it fits."
)


def assess(subject: Subject, tpu: Accelerator, batch_size: int, compiler: Child | None, search: bool) -> Verdict:
    """Raises Refusal if the step cannot be lowered. `search` asks for the largest batch even when this one fits."""
    batch = batch_size // tpu.replicas
    program = lower(subject, batch)
    module = hlo.parse(program)
    verdict = Verdict(ok=True, work=hlo.count_work(module), unproven=[NOT_RUN, NEWER if compiler else NO_COMPILER])
    shown = module
    if compiler:

        @functools.cache
        def compile_at(other: int) -> Compilation:
            compiler.ask(tpu.generation, program if other == batch else lower(subject, other))
            return compiler.answer()

        def probe(other: int) -> Probe:
            try:
                compiled = compile_at(other)
            except (Refusal, ValueError):  # A model may fix its batch size, and a shape's size has a limit.
                return False, None
            return not compiled.error, compiled.needed and compiled.needed / compiled.limit

        compiled = compile_at(batch)
        verdict.ok, verdict.compiler = not compiled.error, compiler_name()
        verdict.hbm_bytes, verdict.hbm_limit = compiled.needed, compiled.limit
        verdict.temporary_bytes = compiled.temporary
        if compiled.allotted > compiled.limit:
            verdict.warnings.append(tight_fit(compiled.allotted))
        if compiled.error and not compiled.needed:
            verdict.problems = [_compiler_error(compiled.error, subject, module)]
            return verdict
        fitting = largest_size(probe, batch) if compiled.error or search else None
        verdict.largest_batch = fitting and fitting * tpu.replicas
        if fits := fitting if compiled.error else batch:
            shown = hlo.parse(compile_at(fits).program)
    verdict.tensors = _largest_tensors(shown, subject)
    if not verdict.ok:
        verdict.problems = [_too_large(verdict, tpu)]
    verdict.warnings += cautions(subject.model, module, verdict, tpu)
    return verdict


def _largest_tensors(module: Any, subject: Subject) -> list[Tensor]:
    weights = {tuple(weight.shape): weight.path for weight in reversed(subject.model.weights)}

    def place(operation: str, shape: tuple[int, ...]) -> str:
        if shape in weights:
            return f"weight '{weights[shape]}'"
        return place_of_operation(operation, subject.model) if operation else "the batch"

    return hlo.largest_tensors(module, place)


def _compiler_error(error: str, subject: Subject, module: Any) -> Problem:
    named = re.search(r'op_name="([^"]+)"', error)
    operation = named[1] if named else hlo.first_dynamic(module) or ""
    return explain_compilation(error, place_of_operation(operation, subject.model))


def _too_large(verdict: Verdict, tpu: Accelerator) -> Problem:
    assert verdict.hbm_bytes and verdict.hbm_limit
    largest = verdict.tensors[0]
    if verdict.largest_batch:
        fix = f"Set the batch size to {verdict.largest_batch} or less, or make this part smaller"
    else:
        fix = "No smaller batch fits either. Make the model smaller"
    roomy = [other for other in ACCELERATORS.values() if other.hbm_bytes > max(verdict.hbm_bytes, tpu.hbm_bytes)]
    if other := min(roomy, key=lambda other: (other.hbm_bytes, other.chips), default=None):
        fix += f", or take a type with more memory, such as {other.name}"
    return Problem(
        where=largest.where,
        why=f"The step needs at least {size(verdict.hbm_bytes)} of memory on each core, and {tpu.name} has "
        f"{size(verdict.hbm_limit)}. The largest tensor is here.",
        fix=f"{fix}.",
    )
