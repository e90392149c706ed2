"""The verdict on one training step: whether it compiles and fits, and what a TPU would take badly."""

import functools
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras

from tpuline.cloud.accelerators import ACCELERATORS, Accelerator
from tpuline.components.check import hlo
from tpuline.components.check.child import Child
from tpuline.components.check.compiler import Compilation, Probe, compiler_name, largest_size
from tpuline.components.check.explain import DYNAMIC_SHAPE, explain_compilation, place_of_operation
from tpuline.job.verdict import Problem, Refusal, Tensor, Verdict, size
from tpuline.models.sanity.probes import name_layer

NOT_RUN = (
    "Nothing ran on a TPU. Faults of its runtime, of the exchange between replicas and of the numbers do not show."
)
NEWER = "The compiler here is newer than the node's, which may need other memory, or refuse what this one takes."
NO_COMPILER = "The step was only lowered to XLA. That shows that its ops have kernels, and not that it fits."
NOT_MEASURED = "Nothing ran on {}. Its weights and optimizer state fit, but the memory of a batch was not measured."
ON_V6E = Problem(
    where="tpu.type",
    why="TensorFlow 2.18 and 2.19 are reported to fail on v6e, and Google's pages disagree on its support.",
    fix="Choose a v5litepod type, on which they are reported to work, or set train.engine: jax.",
)
SMALL_STEP_FLOPS = 5e8
"""A few milliseconds of an ordinary CPU."""
WASTED_SHARE = 0.4
WASTED_BYTES = 2**20


def assess(
    model: keras.Model,
    lower: Callable[[int], bytes],
    tpu: Accelerator,
    batch_size: int,
    compiler: Child | None,
    search: bool,
) -> Verdict:
    """`lower` gives the step's HloModuleProto for a replica's batch, or raises Refusal.

    `search` asks for the largest batch even when this one fits.
    """
    batch = batch_size // tpu.replicas
    program = lower(batch)
    module = hlo.parse(program)
    verdict = Verdict(ok=True, work=hlo.step_cost(module), unproven=[NOT_RUN, NEWER if compiler else NO_COMPILER])
    shown = module
    if compiler:

        @functools.cache
        def compile_at(other: int) -> Compilation:
            compiler.ask(tpu.generation, program if other == batch else lower(other))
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
            verdict.warnings.append(_tight_fit(compiled.allotted))
        if compiled.error and not compiled.needed:
            verdict.problems = [_compiler_error(compiled.error, model, module)]
            return verdict
        fitting = largest_size(probe, batch) if compiled.error or search else None
        verdict.largest_batch = fitting and fitting * tpu.replicas
        if fits := fitting if compiled.error else batch:
            shown = hlo.parse(compile_at(fits).program)
    verdict.tensors = largest_tensors(shown, model)
    if not verdict.ok:
        verdict.problems = [_too_large(verdict, tpu)]
    verdict.warnings += model_warnings(model, module, verdict, tpu)
    if tpu.generation == "v6e":
        verdict.warnings.append(ON_V6E)
    return verdict


def assess_for_machine(model: keras.Model, lower: Callable[[int], bytes], machine: Accelerator, batch: int) -> Verdict:
    """A GPU or a CPU can do without XLA, so the step need only trace. `batch` is one replica's."""
    verdict = Verdict(ok=True, unproven=[NOT_MEASURED.format(machine.name)], warnings=list(_precision_warnings(model)))
    try:
        verdict.work = hlo.step_cost(hlo.parse(lower(batch)))
    except Refusal as refusal:
        verdict.warnings += [
            Problem(where=found.where, why="XLA cannot compile it, so the step runs op by op: slower.", fix=found.fix)
            for found in refusal.problems
        ]
    return verdict


def largest_tensors(module: Any, model: keras.Model) -> list[Tensor]:
    weights = {tuple(weight.shape): weight.path for weight in reversed(model.weights)}

    def place(operation: str, shape: tuple[int, ...]) -> str:
        if shape in weights:
            return f"weight '{weights[shape]}'"
        return place_of_operation(operation, model) if operation else "the batch"

    return hlo.largest_tensors(module, place)


def _compiler_error(error: str, model: keras.Model, module: Any) -> Problem:
    named = re.search(r'op_name="([^"]+)"', error)
    operation = named[1] if named else hlo.first_dynamic(module) or ""
    return explain_compilation(error, place_of_operation(operation, model))


def _too_large(verdict: Verdict, tpu: Accelerator) -> Problem:
    assert verdict.hbm_bytes and verdict.hbm_limit
    largest = verdict.tensors[0]
    if verdict.largest_batch:
        fix = f"Set the batch size to {verdict.largest_batch} or less, or make this part smaller"
    else:
        fix = "No smaller batch fits either. Make the model smaller, or shard it over a slice with train.shard: auto"
    roomy = [other for other in ACCELERATORS.values() if other.hbm_bytes > max(verdict.hbm_bytes, tpu.hbm_bytes)]
    roomy = [other for other in roomy if other.generation != "tpu7x"]
    if other := min(roomy, key=lambda other: (other.hbm_bytes, other.chips), default=None):
        fix += f", or take a type with more memory, such as {other.name}"
    return Problem(
        where=largest.where,
        why=f"The step needs at least {size(verdict.hbm_bytes)} of memory on each core, and {tpu.name} has "
        f"{size(verdict.hbm_limit)}. The largest tensor is here.",
        fix=f"{fix}.",
        too_large=True,
    )


def model_warnings(model: keras.Model, module: Any, verdict: Verdict, tpu: Accelerator) -> Iterator[Problem]:
    yield from _precision_warnings(model)
    if tpu.machine:
        return
    if not verdict.compiler:
        yield _not_compiled(tpu)
    for layer in model._flatten_layers(include_self=False):
        if layer.compute_dtype == "float64":
            yield Problem(
                where=name_layer(layer),
                why="It computes in float64, which a TPU can only emulate, slowly and at less than full precision.",
                fix="Use float32.",
            )
    if (operation := hlo.first_dynamic(module)) is not None:
        yield Problem(
            where=place_of_operation(operation, model),
            why="A size depends on the data's values. XLA pads it to its bound, which not every op supports.",
            fix=DYNAMIC_SHAPE[1],
        )
    if wasteful := next(filter(_is_mostly_padding, verdict.tensors), None):
        yield Problem(
            where=wasteful.where,
            why=f"Padding to whole tiles grows {wasteful.shape} from {size(wasteful.bytes)} to "
            f"{size(wasteful.padded_bytes)}.",
            fix="Make the layer's width, or each replica's batch, a multiple of 128, and the other a multiple of 8.",
        )
    if verdict.work and (flops := verdict.work.flops * tpu.replicas) < SMALL_STEP_FLOPS:
        yield Problem(
            where="the model",
            why=f"It is too small to gain from a TPU: a step is {flops:,.0f} operations, which a CPU does about as "
            "fast as a TPU can be called.",
            fix="Train it on a CPU `machine`, or raise the batch size. `tpuline compare` gives the lines to paste.",
        )


def _precision_warnings(model: keras.Model) -> Iterator[Problem]:
    if (last := model.layers[-1:]) and last[0].compute_dtype == "bfloat16" and not isinstance(last[0], keras.Model):
        yield Problem(
            where=name_layer(last[0]),
            why="The last layer answers in bfloat16, whose three digits can spoil the loss or make it NaN.",
            fix="Give that layer dtype='float32'.",
        )


def _not_compiled(tpu: Accelerator) -> Problem:
    # This very Python: for another's pip, tpuline is only a name on the index.
    install = f"{shlex.quote(sys.executable)} -m pip install 'tpuline[compiler]'"
    return Problem(
        where="the training step",
        why=f"It is not proved to compile for {tpu.name} or to fit its memory, since libtpu, the TPU compiler, "
        "is not installed.",
        fix=f"On Linux x86-64, run `{install}`. A cloud run installs the compiler itself, and asks it before it rents.",
    )


def _tight_fit(allotted: int) -> Problem:
    return Problem(
        where="the training step",
        why=f"Its peak fits, so the compiler takes it, but its arguments and temporaries add up to {size(allotted)}. "
        "A node may be unable to load it.",
        fix="Lower the batch size until this warning goes.",
    )


def _is_mostly_padding(tensor: Tensor) -> bool:
    return tensor.padded_bytes - tensor.bytes >= max(WASTED_BYTES, WASTED_SHARE * tensor.padded_bytes)
