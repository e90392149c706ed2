"""Warnings: what a TPU takes, but takes badly."""

from collections.abc import Iterator
from typing import Any

import keras

from tpuline.cloud.accelerators import Accelerator
from tpuline.components.check import hlo
from tpuline.components.check.explain import DYNAMIC_SHAPE
from tpuline.components.check.places import name_layer, place_of_operation
from tpuline.job.verdict import Problem, Tensor, Verdict, size

SMALL_STEP_FLOPS = 5e8
"""A few milliseconds of an ordinary CPU."""
WASTED_SHARE = 0.4
WASTED_BYTES = 2**20


def cautions(model: keras.Model, module: Any, verdict: Verdict, tpu: Accelerator) -> Iterator[Problem]:
    for layer in model._flatten_layers(include_self=False):
        if layer.compute_dtype == "float64":
            yield Problem(
                where=name_layer(layer),
                why="It computes in float64, which a TPU can only emulate, slowly and at less than full precision.",
                fix="Use float32.",
            )
    if (last := model.layers[-1:]) and last[0].compute_dtype == "bfloat16" and not isinstance(last[0], keras.Model):
        yield Problem(
            where=name_layer(last[0]),
            why="The last layer answers in bfloat16, whose three digits can spoil the loss or make it NaN.",
            fix="Give that layer dtype='float32'.",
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
            fix="Train it on a CPU, or raise the batch size. `tpuline compare` sets the two side by side.",
        )
    if tpu.generation == "v6e":
        yield Problem(
            where="tpu.type",
            why="TensorFlow 2.18 and 2.19 are reported to fail on v6e, and Google's pages disagree on its support.",
            fix="Choose a v5litepod type, on which they are reported to work.",
        )


def tight_fit(allotted: int) -> Problem:
    return Problem(
        where="the training step",
        why=f"Its peak fits, so the compiler takes it, but its arguments and temporaries add up to {size(allotted)}. "
        "A node may be unable to load it.",
        fix="Lower the batch size until this warning goes.",
    )


def _is_mostly_padding(tensor: Tensor) -> bool:
    return tensor.padded_bytes - tensor.bytes >= max(WASTED_BYTES, WASTED_SHARE * tensor.padded_bytes)
