"""The verdict on one training step, on either engine: whether it compiles and fits, and what would make it fit."""

import math
import re
from dataclasses import replace
from typing import Any

import keras

from tpuline.components.check.cautions import cautions
from tpuline.components.check.explain import COMPLEX128, explain_compilation, place_of_operation, problem
from tpuline.components.check.memory import hlo
from tpuline.components.check.memory.compilation import Compilation
from tpuline.components.check.memory.fitting import ESTIMATE_ERROR, Fitting, Setup
from tpuline.job.documents.verdict import StepCost, Tensor, Verdict, size
from tpuline.job.problem import Problem, Refusal

NOT_RUN = (
    "Nothing ran on a TPU. Faults of its runtime, of the exchange between replicas and of the numbers do not show."
)
NEWER = "The compiler here is newer than the node's, which may need other memory, or refuse what this one takes."
ESTIMATED = (
    "Only the weights, the optimizer's state and the batch are counted exactly. The rest of the memory is an "
    f"estimate, from XLA's compiler for the CPU, and may be {ESTIMATE_ERROR} times off, or more."
)


def assess(
    model: keras.Model, module: Any, fitting: Fitting, setup: Setup, search: bool, may_shard: bool = False
) -> Verdict:
    """`module` is the lowered step, or None where XLA cannot take it. Raises Refusal.

    `search` asks for the largest batch even when this one fits.
    """
    tpu, compiler = setup.tpu, fitting.compiler
    if not tpu.machine and (operation := hlo.first_of_type(module, "C128")) is not None:
        raise Refusal([problem(place_of_operation(operation, model), COMPLEX128)])
    state = fitting.state_bytes(setup)
    compiled = fitting.measure(setup) if module or state > tpu.usable_bytes else Compilation(tpu.usable_bytes, None)
    verdict = Verdict(
        device=tpu.device,
        ok=compiled.estimated or not (compiled.error or compiled.too_large),
        compiler=compiler.name if not compiled.estimated else None,
        estimated=compiled.estimated or not compiler.name,
        state_bytes=state,
        hbm_bytes=compiled.needed,
        hbm_limit=compiled.limit,
        temporary_bytes=compiled.temporary,
        work=module and _work(module, fitting, setup),
    )
    verdict.unproven = _unproven(verdict, fitting, setup)
    if compiled.error and not compiled.needed:
        verdict.problems = [_compiler_error(compiled.error, model, module)]
        return verdict
    if module and (compiled.too_large or (search and compiled.needed)):
        verdict.largest_batch = fitting.largest_batch(setup)
    shown = compiled
    if not verdict.ok and verdict.largest_batch:
        shown = fitting.measure(replace(setup, batch=verdict.largest_batch))
    verdict.tensors = _largest_tensors(shown, module, model, setup)
    if compiled.too_large:
        verdict.fits_on = fitting.types(setup, may_shard)
        (verdict.warnings if verdict.ok else verdict.problems).append(_too_large(verdict, model, fitting, setup))
    elif compiled.allotted > compiled.limit:
        verdict.warnings.append(_tight_fit(compiled.allotted))
    verdict.warnings += cautions(model, module, verdict, tpu, fitting)
    verdict.crashed = bool(compiler.failures)
    return verdict


def _work(module: Any, fitting: Fitting, setup: Setup) -> StepCost:
    """JAX lowers the step of the whole slice, and TensorFlow that of one replica."""
    whole, shares = hlo.step_cost(module), setup.tpu.replicas if fitting.step.engine == "jax" else 1
    return StepCost(
        flops=whole.flops / shares,
        products=whole.products,
        product_bytes=whole.product_bytes // shares,
        state_bytes=fitting.step.weight_bytes(replace(setup, shard=False)),
    )


def _unproven(verdict: Verdict, fitting: Fitting, setup: Setup) -> list[str]:
    not_run = f"Nothing ran on {setup.tpu.name}." if setup.tpu.machine else NOT_RUN
    return [not_run, *([ESTIMATED] if verdict.estimated else [NEWER] if fitting.step.engine == "tensorflow" else [])]


def _largest_tensors(compiled: Compilation, lowered: Any, model: keras.Model, setup: Setup) -> list[Tensor]:
    """A weight's gradient and its optimizer state go by its name, since they have its shape."""
    weights = {tuple(weight.shape): weight.path for weight in reversed(model.weights)}
    parts = {
        (*shape[:axis], length // setup.tpu.replicas, *shape[axis + 1 :]): path
        for shape, path in weights.items()
        for axis, length in enumerate(shape)
        if setup.shard
    }

    def place(operation: str, shape: tuple[int, ...]) -> str:
        if path := weights.get(shape) or (operation == "parameter" and parts.get(shape)):
            return f"weight '{path}'"
        return "the batch" if operation == "parameter" else place_of_operation(operation, model)

    tensors = hlo.largest_tensors(hlo.parse(compiled.program), place)
    if tensors and hlo.first_of_type(lowered, "F16") is None:  # On the CPU, it stood in for bfloat16.
        for tensor in tensors:
            tensor.shape = re.sub("^f16", "bf16", tensor.shape)
    return tensors


def _compiler_error(error: str, model: keras.Model, module: Any) -> Problem:
    named = re.search(r'op_name="([^"]+)"', error)
    operation = named[1] if named else hlo.first_dynamic(module) or ""
    return explain_compilation(error, place_of_operation(operation, model))


def _too_large(verdict: Verdict, model: keras.Model, fitting: Fitting, setup: Setup) -> Problem:
    """A refusal or, where only an estimate says so, a warning."""
    assert verdict.hbm_bytes and verdict.hbm_limit
    weights, batch = fitting.step.weight_bytes(setup), fitting.step.batch_bytes(setup)
    lead = "It may not fit. By an estimate, the step needs" if verdict.ok else "The step needs at least"
    why = (
        f"{lead} {size(verdict.hbm_bytes)} of memory on each {verdict.unit}, and {setup.tpu.name} has "
        f"{size(verdict.hbm_limit)}. Of that, the weights and the optimizer's state take {size(weights)}, and the "
        f"batch {size(batch)}. The largest tensor is here."
    )
    if verdict.tensors:
        where = verdict.tensors[0].where
    elif batch > weights:
        where = "the batch"
    else:
        where = f"weight '{max(model.weights, key=lambda weight: math.prod(weight.shape)).path}'"
    return Problem(where=where, why=why, fix=_remedies(verdict, fitting, setup), too_large=True)


def _remedies(verdict: Verdict, fitting: Fitting, setup: Setup) -> str:
    found = []
    if thrifty := fitting.settings(setup):
        found.append(f"with {' and '.join(thrifty.changes_from(setup))}")
    if verdict.largest_batch:
        found.append(f"if you set the batch size to {verdict.largest_batch} or less")
    if verdict.fits_on:
        found.append(f"as it is on {'machine' if setup.tpu.machine else 'tpu'}.type {' or '.join(verdict.fits_on)}")
    lead = "It fits" if fitting.compiler.name else "By the estimate, it fits"
    fits = f"{lead} {'; or '.join(found)}. Or make" if found else "No smaller batch and no other type fits. Make"
    heavy = 2 * fitting.step.weight_bytes(setup) > setup.tpu.usable_bytes and fitting.step.engine != "jax"
    return f"{fits} the model smaller{', or shard it over a slice with train.shard: auto' if heavy else ''}."


def _tight_fit(allotted: int) -> Problem:
    return Problem(
        where="the training step",
        why=f"Its peak fits, so the compiler takes it, but its arguments and temporaries add up to {size(allotted)}. "
        "A node may be unable to load it.",
        fix="Lower the batch size until this warning goes.",
    )
