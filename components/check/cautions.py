"""Warnings for a step that passes: what was not proved, and what a TPU would take badly."""

import shlex
import sys
from collections.abc import Iterator
from typing import Any

import keras

from tpuline.cloud.catalog.accelerators import Accelerator
from tpuline.components.check.explain import DYNAMIC_SHAPE, place_of_operation
from tpuline.components.check.memory import hlo
from tpuline.components.check.memory.compiler import compiler_name
from tpuline.components.check.memory.fitting import Fitting
from tpuline.job.documents.verdict import Tensor, Verdict, size
from tpuline.job.problem import Problem
from tpuline.models.sanity.probes import name_layer

ON_V6E = Problem(
    where="tpu.type",
    why="TensorFlow 2.18 and 2.19 are reported to fail on v6e, and Google's pages disagree on its support.",
    fix="Choose a v5litepod type, on which they are reported to work, or set train.engine: jax.",
)
SMALL_STEP_FLOPS = 5e8
"""A few milliseconds of an ordinary CPU."""
WASTED_SHARE = 0.4
WASTED_BYTES = 2**20


def cautions(
    model: keras.Model, module: Any, verdict: Verdict, tpu: Accelerator, fitting: Fitting
) -> Iterator[Problem]:
    yield from _precision_warnings(model)
    for name, said in fitting.compiler.failures.items():
        yield _no_answer(name, said, verdict)
    if tpu.machine:
        return
    if not compiler_name(tpu):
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
    if tpu.generation == "v6e" and fitting.step.engine == "tensorflow":
        yield ON_V6E
    if wasteful := next(filter(_is_mostly_padding, verdict.tensors), None):
        yield Problem(
            where=wasteful.where,
            why=f"Padding to whole tiles grows {wasteful.shape} from {size(wasteful.bytes)} to "
            f"{'an estimated ' * verdict.estimated}{size(wasteful.padded_bytes)}.",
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
        why=f"It is not proved to compile for {tpu.name}, and its memory is an estimate, since the TPU compiler "
        "libtpu is not installed.",
        fix=f"On Linux x86-64, run `{install}`. A cloud run installs the compiler itself, and asks it before it rents.",
    )


def _no_answer(compiler: str, said: str, verdict: Verdict) -> Problem:
    if not verdict.hbm_bytes:
        basis = "Only the weights, the optimizer's state and the batch were counted"
    else:
        basis = "The check used an estimate instead"
    return Problem(
        where="the check",
        why=f"{compiler} gave no answer that tpuline can read, which says nothing about the model. {basis}. "
        f"Its last output: {said}",
        fix="If it ran out of memory, check on a larger machine. A node that fails in the same way ends the run.",
    )


def _is_mostly_padding(tensor: Tensor) -> bool:
    return tensor.padded_bytes - tensor.bytes >= max(WASTED_BYTES, WASTED_SHARE * tensor.padded_bytes)
