"""Whether a model's outputs suit its loss and its targets, and depend on one example alone."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import keras
import numpy as np
from keras import ops

from tpuline.job.problem import Problem, Refusal
from tpuline.models.heads import for_each_head
from tpuline.models.sanity.objective import LOGITS_LOSS, STATEFUL, loss_of, name_loss
from tpuline.models.sanity.probes import (
    ROWS,
    Call,
    as_array,
    attempt,
    made_up,
    name_layer,
    one_hot,
    overrides,
    perturbed,
    same,
    same_values,
    watched,
)
from tpuline.models.spec import Spec

FEW_TRIES = 12
ROUNDING = 0.02
"""Enough for bfloat16."""
FAINT = 0.02
"""A range of pixels so narrow was divided by about 255 once too often."""
Answer = Callable[..., np.ndarray]
"""The model's outputs, with other `weights`, `state` or `x` if they are given."""


def check_outputs(model: keras.Model, spec: Spec) -> list[Problem]:
    """Runs a few rows through the model, whose weights stay as they are. Raises Refusal, or returns warnings."""
    if len(spec.targets) > 1:
        return for_each_head(model, spec, check_outputs)
    x = keras.tree.map_structure(made_up, spec.x)
    state = [variable.value for variable in model.non_trainable_variables]
    weights = [variable.value for variable in model.trainable_variables]
    with watched(model) as calls:
        first = attempt(model.stateless_call, weights, state, x, training=False)
    if first is None or not ops.is_tensor(first[0]):
        return []

    def answer(weights: list[Any] = weights, state: list[Any] = state, x: Any = x) -> np.ndarray:
        return as_array(model.stateless_call(weights, state, x, training=False)[0])

    # New weights give outputs near zero, which says little of their range.
    outputs = np.stack([answer(), *(answer(moved) for moved in perturbed(model))])
    outputs = outputs[np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)]
    problems = [
        *_rescaling(calls, spec),
        *_carried_state(model, answer, first[1]),
        *_output_range(model, spec, outputs),
        *_batch_dependence(model, answer, x),
    ]
    if problems := problems or [*_out_of_reach(model, spec, answer, outputs, calls)]:
        raise Refusal(problems)
    return [*_output_warnings(model, spec, outputs), *_standardised_ids(calls, spec)]


def _output_range(model: keras.Model, spec: Spec, outputs: np.ndarray) -> Iterator[Problem]:
    if len(outputs) < 2:
        return
    where, single = _name_last(model), outputs.shape[2:] in ((), (1,))
    if (outputs == 1).all():
        ending = "a sigmoid" if spec.outputs == 2 or not spec.targets else "Dense(spec.outputs)"
        why = "Its output is always 1, as that of a softmax over one unit is."
        yield Problem(where=where, why=why, fix=f"End the model with {ending} instead.")
        return
    takes, squashing = _loss_takes(model, spec, outputs[0]), "sigmoid" if single else "softmax"
    if takes == "probabilities" and not _in_unit_range(outputs):
        yield Problem(
            where=where,
            why=f"It gives logits, which may be negative or above 1, and {name_loss(model)} takes probabilities.",
            fix=f"Use {LOGITS_LOSS.format('Binary' if single else 'SparseCategorical')}, or end with a {squashing}.",
        )
    elif takes == "logits" and _in_unit_range(outputs) and (single or _sum_to_one(outputs)):
        yield Problem(
            where=where,
            why=f"It gives probabilities, and {name_loss(model)} takes logits, so the {squashing} is applied twice.",
            fix=f"Remove the {squashing}, or set from_logits=False.",
        )


def _loss_takes(model: keras.Model, spec: Spec, outputs: np.ndarray) -> str | None:
    """A loss of probabilities clips a negative score, or makes NaN of it. One of logits falls on past a score of 1."""
    single = outputs.shape[1:] in ((), (1,))
    if len(spec.targets) != 1 or spec.target_dtype != "int32" or spec.outputs < 2 or overrides(model, "compute_loss"):
        return None
    y = np.ones((ROWS, *spec.target_shape), np.int32)
    right = np.ones_like(outputs) if single else one_hot(y, spec.outputs)
    if right.shape != outputs.shape or not (loss := loss_of(model, y, right)):
        return None
    # JAX's loss divides by the scores' sum before it clips, so that sum has to stay positive.
    below, lower = (loss(y, right * score + (1 - right)) for score in (-0.1, -0.2))
    sure, beyond = (loss(y, right * score + 0.001 * (1 - right)) for score in (1, 3))
    if below is None or lower is None or sure is None or beyond is None or not math.isfinite(sure):
        return None
    if not math.isfinite(below) or below == lower > sure:
        return "probabilities"
    return "logits" if 0 <= beyond < sure - 0.05 or getattr(model.loss, "from_logits", False) else None


def _output_warnings(model: keras.Model, spec: Spec, outputs: np.ndarray) -> Iterator[Problem]:
    if len(outputs) < 2 or len(spec.targets) != 1:
        return
    several = outputs.ndim > 2 and outputs.shape[-1] > 1
    if several and not _sum_to_one(outputs) and _loss_takes(model, spec, outputs[0]) == "probabilities":
        yield Problem(
            where=_name_last(model),
            why="Its outputs do not add up to 1, so the export's probabilities will not be the ones that it learned.",
            fix="End the model with a softmax.",
        )


def _out_of_reach(
    model: keras.Model, spec: Spec, answer: Answer, outputs: np.ndarray, calls: list[Call]
) -> Iterator[Problem]:
    """Weights are changed ever more, until the outputs have gone past both ends of the target."""
    if len(spec.targets) != 1 or spec.target_dtype == "int32" or len(outputs) < 2:
        return
    (least, most), low, high, tried = spec.y.reach, outputs.min(), outputs.max(), 0
    for weights in chain.from_iterable(perturbed(model, force, 4) for force in (2, 4, 16, 64)):
        if low <= least and high >= most:
            return
        if np.isfinite(found := answer(weights)).all():
            low, high, tried = min(low, found.min()), max(high, found.max()), tried + 1
    if tried >= FEW_TRIES and (low > least or high < most):
        ends = {"below": low} if low > least else {}
        ends |= {"above": high} if high < most else {}
        limits = " or ".join(f"{side} {round(float(end), 1) + 0:g}" for side, end in ends.items())
        yield Problem(
            where=_name_shaping(calls, outputs[0]) or _name_last(model),
            why=f"It never answers {limits}, and the target is standardised: its mean, or for a series its "
            "last value, is 0, and every lower value is negative. So the model could not give those.",
            fix="Give the last layer no activation. The export turns its answer back into the target's own units.",
        )


def _name_shaping(calls: list[Call], output: np.ndarray) -> str:
    """The last layer that changed the values, unless the model's own code went on to do so."""
    changing = [call.layer for call in calls if not same_values(call.given, call.output)]
    return name_layer(changing[-1]) if changing and same_values(calls[-1].output, output) else ""


def _carried_state(model: keras.Model, answer: Answer, after: list[Any]) -> Iterator[Problem]:
    """A random state moves too, but carries nothing of the examples."""
    variables = model.non_trainable_variables
    state = [
        old.value if old.name == "seed_generator_state" else new for old, new in zip(variables, after, strict=True)
    ]
    moved = [old for old, new in zip(variables, state, strict=True) if not same(old.value, new)]
    if moved and same(answer(), answer()) and not same(answer(), answer(state=state)):
        fix = "Change that variable only when `training` is true."
        yield Problem(where=f"variable '{moved[0].path}'", why=STATEFUL[0], fix=fix)


def _batch_dependence(model: keras.Model, answer: Answer, x: Any) -> Iterator[Problem]:
    """The first row is asked among others, and among copies of itself. New weights may hide a branch, at zero."""
    for count, options in (ROWS - 1, {}), (ROWS, {}), (ROWS, {"weights": next(perturbed(model))}):
        copies = keras.tree.map_structure(partial(ops.take, indices=[0] * count, axis=0), x)
        with watched(model) as among:
            usual = answer(**options)
        with watched(model) as alone:
            other = attempt(answer, x=copies, **options)
        if _rows_differ(usual, other, ROUNDING) and same(usual, answer(**options)):
            calls = zip(among, alone, strict=False)
            one, two = next(((a, b) for a, b in calls if _rows_differ(a.output, b.output)), (None, None))
            before = "the code before " if one and two and _rows_differ(one.given, two.given) else ""
            yield Problem(
                where=before + name_layer(one.layer) if one else "the model's output",
                why="Its answer for an example depends on the others in the batch, so the export's would too.",
                fix="Pass `training` on to each layer instead of True, and reduce over no batch axis.",
            )
            return


def _rows_differ(among: Any, alone: Any, share: float = 1e-3) -> bool:
    """Whether the first row of the one differs from any row of the other."""

    def differ(rows: np.ndarray, copies: np.ndarray) -> bool:
        rounding = share / 10 * max(1, abs(rows).max())
        return len(rows) == ROWS and not np.allclose(copies, rows[:1], share, rounding, equal_nan=True)

    pairs = zip(keras.tree.flatten(among), keras.tree.flatten(alone), strict=False)
    return any(attempt(lambda pair: differ(*map(as_array, pair)), pair) for pair in pairs if pair[1] is not None)


def _standardised_ids(calls: list[Call], spec: Spec) -> Iterator[Problem]:
    for layer, given in ((call.layer, call.given) for call in calls):
        values = attempt(as_array, given) if isinstance(layer, keras.layers.Embedding) else None
        if values is not None and ((values < 0) | (values % 1 != 0)).any():
            yield Problem(
                where=name_layer(layer),
                why="It takes indices, and is given standardised numbers, so nearly all ids fall on the same few rows.",
                fix="Make its column a category in data.types." if spec.named else "Set model.inputs: named.",
            )


def _rescaling(calls: list[Call], spec: Spec) -> Iterator[Problem]:
    """Follows the range of the pixels up to the first layer that learns from them."""
    if len(spec.inputs) != 1 or not spec.x.pixels:
        return
    before = None
    for layer, given in ((call.layer, call.given) for call in calls):
        values = attempt(as_array, given) if ops.is_tensor(given) else None
        if values is None or values.shape[:1] != (ROWS,) or not (spread := np.ptp(values, axis=0).max()):
            continue
        squeezed = spread < FAINT or spread < FAINT * np.abs(values).min()
        if squeezed and _learns(layer):
            yield Problem(
                where=name_layer(before) if before else f"the code before {name_layer(layer)}",
                why="It takes pixels from 0 to 255, but the input is already scaled from 0 to 1. So "
                f"{name_layer(layer)} sees values from {values.min():.4g} to {values.max():.4g} only.",
                fix="Remove that scaling. If it is part of a ready-made model, put Rescaling(255) before that.",
            )
        if _learns(layer):
            return
        before = before if squeezed else layer


def _learns(layer: keras.Layer) -> bool:
    """Or did so once, and is frozen."""
    own = [*layer._trainable_variables, *layer._non_trainable_variables]
    return isinstance(layer, keras.layers.RNN) or (bool(own) and not isinstance(layer, keras.layers.Normalization))


def _last_layer(model: keras.Layer) -> keras.Layer:
    """A subclass's layers are in no known order."""
    ordered = isinstance(model, keras.Sequential | keras.Function)
    return _last_layer(model.layers[-1]) if ordered else model


def _name_last(model: keras.Model) -> str:
    return "the model's output" if isinstance(last := _last_layer(model), keras.Model) else name_layer(last)


def _in_unit_range(outputs: np.ndarray) -> bool:
    return outputs.min() >= 0 and outputs.max() <= 1 + ROUNDING


def _sum_to_one(outputs: np.ndarray) -> bool:
    return np.allclose(outputs.sum(axis=-1), 1, atol=ROUNDING)
