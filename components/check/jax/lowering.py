"""From a traced JAX loop to its program for a TPU, or to the op that has none."""

import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import keras
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from tpuline.cloud.catalog.accelerators import Accelerator
from tpuline.components.check.explain import CALLBACK, Cause, place_of_operation, problem, with_line
from tpuline.job.problem import Refusal
from tpuline.models.usercode import summary

CALLBACKS = ("pure_callback", "io_callback")

Nesting = Sequence[JaxprEqn]
"""An op, after the loops and calls that it lies in."""


def lower(loop: jax.stages.Traced, tpu: Accelerator, model: keras.Model, code: Path | None) -> jax.stages.Lowered:
    """A machine's loop is lowered for the CPU. Raises Refusal."""
    if tpu.machine:
        return loop.lower(lowering_platforms=("cpu",))

    def refusal(op: Nesting, cause: Cause) -> Refusal:
        scopes = "".join(f"{each.source_info.name_stack}/" for each in op)
        stacks = (each.source_info.traceback for each in op if each.source_info.traceback)
        frames = [(frame.file_name, frame.line_num) for stack in stacks for frame in reversed(stack.frames)]
        return Refusal([problem(with_line(place_of_operation(scopes, model), frames, code), cause)])

    if callback := next((op for op in _ops(loop.jaxpr.jaxpr) if op[-1].primitive.name in CALLBACKS), None):
        raise refusal(callback, CALLBACK)
    try:
        return loop.lower(lowering_platforms=("tpu",))
    except (NotImplementedError, ValueError) as error:
        if not (op := _being_lowered(error)):
            raise
        why = f"JAX {jax.__version__} has no TPU form for the op {op[-1].primitive.name}. {summary(error)}"
        raise refusal(op, (why, "Express it with other ops, or do it to the data beforehand.")) from None


def _ops(jaxpr: Jaxpr, around: Nesting = ()) -> Iterator[Nesting]:
    for each in jaxpr.eqns:
        yield (op := (*around, each))
        for inner in jaxprs_in_params(each.params):
            yield from _ops(inner, op)


def _being_lowered(error: Exception) -> Nesting:
    values = (value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values())
    return list({id(value): value for value in values if isinstance(value, JaxprEqn)}.values())
