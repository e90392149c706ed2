"""Finds what would train with no error and then mislead, by what a model and its loss do on made-up examples.

It runs on any Keras backend. A probe that the model will not take proves nothing, and is left to the engine's check.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.src.trainers.compile_utils import get_loss, get_metric

from tpuline.job.verdict import Problem, Refusal
from tpuline.models.heads import for_each_head
from tpuline.models.spec import Field, Spec

ROWS = 4
FEW_TRIES = 12
ROUNDING = 0.02
"""Enough for bfloat16."""
FAINT = 0.02
"""A range of pixels so narrow was divided by about 255 once too often."""

Measure = Callable[[np.ndarray, np.ndarray], float | None]
"""A loss or a metric, of targets and outputs. None where it raises."""

Answer = Callable[..., np.ndarray]
"""The model's outputs, with other `weights`, `state` or `x` if they are given."""

STATEFUL = (
    "It keeps state from one batch to the next. Batches are shuffled, and the export answers each example by itself.",
    "Remove stateful=True and the Input's batch_size. For a longer memory, raise data.window.",
)
LOGITS_LOSS = "keras.losses.{}Crossentropy(from_logits=True)"


@dataclass
class Call:
    layer: keras.Layer
    given: Any
    """Its first argument."""
    output: Any = None


def name_layer(layer: keras.Layer) -> str:
    return f"layer '{layer.name}' ({type(layer).__name__})"


def overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def check_objective(model: keras.Model, spec: Spec, x: Any) -> None:
    """Raises Refusal if the loss or a metric does not suit the targets. `x` is symbolic, so any size will do."""
    if layer := next((layer for layer in model._flatten_layers() if getattr(layer, "stateful", False)), None):
        raise Refusal([Problem(where=name_layer(layer), why=STATEFUL[0], fix=STATEFUL[1])])
    # A model that has both steps of its own may give its loss anything.
    if overrides(model, "compute_loss") or (overrides(model, "train_step") and overrides(model, "test_step")):
        return
    if len(spec.targets) > 1:
        for_each_head(model, spec, partial(check_objective, x=x))
        return
    output = model(x)
    if not isinstance(output, keras.KerasTensor) or None in output.shape[1:]:
        return
    probe = _targetless if not spec.targets else _classes if spec.target_dtype == "int32" else _numbers
    shape = tuple(output.shape[1:])
    if problems := [*probe(model, spec, shape), *_lost_weights(model, spec, shape)]:
        raise Refusal(problems)


def check_outputs(model: keras.Model, spec: Spec) -> list[Problem]:
    """Runs a few rows through the model, whose weights stay as they are. Raises Refusal, or returns warnings."""
    if len(spec.targets) > 1:
        return for_each_head(model, spec, check_outputs)
    x = keras.tree.map_structure(_made_up, spec.x)
    state = [variable.value for variable in model.non_trainable_variables]
    weights = [variable.value for variable in model.trainable_variables]
    with _watched(model) as calls:
        first = _attempt(model.stateless_call, weights, state, x, training=False)
    if first is None or not ops.is_tensor(first[0]):
        return []

    def answer(weights: list[Any] = weights, state: list[Any] = state, x: Any = x) -> np.ndarray:
        return _array(model.stateless_call(weights, state, x, training=False)[0])

    # New weights give outputs near zero, which says little of their range.
    outputs = np.stack([answer(), *(answer(moved) for moved in _perturbed(model))])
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


# The loss and the metrics.


def _classes(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    count, single = spec.outputs, shape in ((), (1,)) and not spec.target_shape
    if count < 2 or not (count == 2 if single else shape == (*spec.target_shape, count)):
        return
    # An axis as long as another could be broadcast against it with no error.
    rows = min({2, 3, 4, 5} - {count, *spec.target_shape})
    labels = [np.full((rows, *spec.target_shape), label, np.int32) for label in range(min(count, 3))]

    def sure_of(y: np.ndarray) -> np.ndarray:
        chosen = y.reshape(rows, *shape) if single else _one_hot(y, count)
        return (chosen * 0.999 + 0.001 / count).astype(np.float32)

    def wants_one_hot(measure: Measure) -> bool:
        given: list[Any] = [measure(y, sure_of(y)) for y in labels]
        if single or (None not in given and np.allclose(given, given[0])):
            return False
        right, wrong = ([measure(_one_hot(y, count), sure_of((y + by) % count)) for y in labels] for by in (0, 1))
        return None not in right and (None in given or (right != wrong and not np.allclose(given, np.array(right))))

    targets = f"the targets are class indices, from 0 to {count - 1}"
    if loss := _loss(model, labels[0], sure_of(labels[0])):
        gains: list[Any] = [_gain(loss, y, sure_of(y), sure_of((y + 1) % count)) for y in labels]
        where, fix = _name_loss(model), _fitting_loss(single)
        if wants_one_hot(loss):
            binary = "binary" in where.lower()
            why = "It takes a yes or no for each output" if binary else "It takes one-hot targets"
            yield Problem(where=where, why=f"{why}, but there are {count} classes and {targets}.", fix=fix)
        elif single and None in gains and loss(labels[1], _one_hot(labels[1], 2)) is not None:
            yield Problem(
                where=where, why="It takes an output for each class, and the model has one for both.", fix=fix
            )
        elif None not in gains and (min(gains) < 0 or max(gains) == 0):
            yield Problem(where=where, why=f"It does not favour the right class: {targets}.", fix=fix)
    for metric in _metrics(model, labels[0], sure_of(labels[0])):
        if wants_one_hot(partial(_measure, metric)):
            yield Problem(
                where=f"the metric '{metric.name}'",
                why=f"It takes one-hot targets, but {targets}.",
                fix="Use 'accuracy' or a metric whose name begins with Sparse, or remove it.",
            )


def _numbers(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    truths = [np.full((ROWS, *spec.target_shape), value, np.float32) for value in (-1.5, 1.5)]
    if math.prod(shape) != truths[0][0].size or not (loss := _loss(model, truths[0], truths[0])):
        return
    gains = [_gain(loss, y, *(each.reshape(ROWS, *shape) for each in (y, y + by))) for y in truths for by in (-2, 2)]
    if any(gain is not None and gain <= 0 for gain in gains):
        yield Problem(
            where=_name_loss(model),
            why="It is not lowest at the right answer. The target is a standardised number, so it may be negative.",
            fix="Use 'mse', 'mae' or 'huber'. If the target is a class, name it as a category in data.types.",
        )


def _targetless(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    outputs = np.full((ROWS, *shape), 0.25, np.float32)
    if overrides(model, "train_step") or not (loss := _loss(model, outputs, outputs)):
        return
    if loss(outputs * 0, outputs) != loss(outputs * 4, outputs):
        yield Problem(
            where=_name_loss(model),
            why="It compares the outputs with a target, and this data has none.",
            fix="To learn the input itself, compile with no loss and call self.add_loss, or override compute_loss.",
        )


def _lost_weights(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    """Keras multiplies whatever the loss returns by the weights, even a mean over the whole batch."""
    y, outputs = np.ones((ROWS, *spec.target_shape), spec.target_dtype), np.full((ROWS, *shape), 0.25, np.float32)
    loss = (
        spec.weighted and model.loss is not None and _attempt(get_loss, keras.tree.flatten(model.loss)[0], y, outputs)
    )
    each = _attempt(loss.call, ops.convert_to_tensor(y), ops.convert_to_tensor(outputs)) if loss else None
    if each is not None and not len(each.shape):
        yield Problem(
            where=_name_loss(model),
            why="It gives one number for the whole batch, so the weights of rows and classes would do nothing.",
            fix="Return a loss for each row: take the mean over axis=-1 only.",
        )


def _fitting_loss(single: bool) -> str:
    if single:
        return f"Use binary_crossentropy after a sigmoid, or {LOGITS_LOSS.format('Binary')}."
    return f"Use sparse_categorical_crossentropy after a softmax, or {LOGITS_LOSS.format('SparseCategorical')}."


def _loss(model: keras.Model, y: np.ndarray, outputs: np.ndarray) -> Measure | None:
    given = keras.tree.flatten(model.loss)
    loss = _attempt(get_loss, given[0], y, outputs) if len(given) == 1 else None
    return loss and partial(_measure, loss)


def _metrics(model: keras.Model, y: np.ndarray, outputs: np.ndarray) -> list[keras.Metric]:
    compiled = model._compile_metrics
    if not compiled or overrides(model, "compute_metrics"):
        return []
    given = keras.tree.flatten([compiled._user_metrics, compiled._user_weighted_metrics])
    return [metric for each in given if each is not None and (metric := _attempt(get_metric, each, y, outputs))]


def _measure(function: Any, y: np.ndarray, outputs: np.ndarray) -> float | None:
    value = _attempt(lambda: float(_array(function(ops.convert_to_tensor(y), ops.convert_to_tensor(outputs))).mean()))
    if isinstance(function, keras.Metric):
        _attempt(function.reset_state)
    return value


def _gain(loss: Measure, y: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> float | None:
    """How much lower the loss is for the right outputs."""
    low, high = loss(y, right), loss(y, wrong)
    return None if low is None or high is None or not math.isfinite(high - low) else high - low


def _name_loss(model: keras.Model) -> str:
    loss = keras.tree.flatten(model.loss)[0]
    return f"the loss '{getattr(loss, 'name', getattr(loss, '__name__', loss))}'"


# The outputs.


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
            why=f"It gives logits, which may be negative or above 1, and {_name_loss(model)} takes probabilities.",
            fix=f"Use {LOGITS_LOSS.format('Binary' if single else 'SparseCategorical')}, or end with a {squashing}.",
        )
    elif takes == "logits" and _in_unit_range(outputs) and (single or _sum_to_one(outputs)):
        yield Problem(
            where=where,
            why=f"It gives probabilities, and {_name_loss(model)} takes logits, so the {squashing} is applied twice.",
            fix=f"Remove the {squashing}, or set from_logits=False.",
        )


def _loss_takes(model: keras.Model, spec: Spec, outputs: np.ndarray) -> str | None:
    """A loss of probabilities clips a negative score, or makes NaN of it. One of logits falls on past a score of 1."""
    single = outputs.shape[1:] in ((), (1,))
    if len(spec.targets) != 1 or spec.target_dtype != "int32" or spec.outputs < 2 or overrides(model, "compute_loss"):
        return None
    y = np.ones((ROWS, *spec.target_shape), np.int32)
    right = np.ones_like(outputs) if single else _one_hot(y, spec.outputs)
    if right.shape != outputs.shape or not (loss := _loss(model, y, right)):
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
    for weights in chain.from_iterable(_perturbed(model, force, 4) for force in (2, 4, 16, 64)):
        if low <= least and high >= most:
            return
        if np.isfinite(found := answer(weights)).all():
            low, high, tried = min(low, found.min()), max(high, found.max()), tried + 1
    if tried >= FEW_TRIES and (low > least or high < most):
        ends = [
            f"{side} {round(float(end), 1) + 0:g}"
            for side, end, short in (("below", low, low > least), ("above", high, high < most))
            if short
        ]
        shaping = (call.layer for call in reversed(calls) if not _same_values(call.given, call.output))
        yield Problem(
            where=name_layer(layer)
            if (layer := next(shaping, None)) and _same_values(calls[-1].output, outputs[0])
            else _name_last(model),
            why=f"It never answers {' or '.join(ends)}, and the target is standardised: its mean, or for a series its "
            "last value, is 0, and every lower value is negative. So the model could not give those.",
            fix="Give the last layer no activation. The export turns its answer back into the target's own units.",
        )


def _carried_state(model: keras.Model, answer: Answer, after: list[Any]) -> Iterator[Problem]:
    """A random state moves too, but carries nothing of the examples."""
    variables = model.non_trainable_variables
    state = [
        old.value if old.name == "seed_generator_state" else new for old, new in zip(variables, after, strict=True)
    ]
    moved = [old for old, new in zip(variables, state, strict=True) if not _same(old.value, new)]
    if moved and _same(answer(), answer()) and not _same(answer(), answer(state=state)):
        fix = "Change that variable only when `training` is true."
        yield Problem(where=f"variable '{moved[0].path}'", why=STATEFUL[0], fix=fix)


def _batch_dependence(model: keras.Model, answer: Answer, x: Any) -> Iterator[Problem]:
    """The first row is asked among others, and among copies of itself."""
    copies = keras.tree.map_structure(lambda rows: ops.take(rows, [0] * ROWS, axis=0), x)
    # New weights may hide a layer: a residual branch can start at zero.
    for options in {}, {"weights": next(_perturbed(model))}:
        with _watched(model) as among:
            usual = answer(**options)[:1]
        with _watched(model) as alone:
            other = answer(x=copies, **options)[:1]
        if _same(usual, answer(**options)[:1]) and not np.allclose(
            usual, other, ROUNDING, ROUNDING / 10, equal_nan=True
        ):
            first = next(
                (
                    pair
                    for pair in zip(among, alone, strict=False)
                    if _first_rows_differ(pair[0].output, pair[1].output)
                ),
                None,
            )
            before = "the code before " if first and _first_rows_differ(first[0].given, first[1].given) else ""
            yield Problem(
                where=before + name_layer(first[0].layer) if first else "the model's output",
                why="Its answer for an example depends on the others in the batch, so the export's would too.",
                fix="Pass `training` on to each layer instead of True, and reduce over no batch axis.",
            )
            return


def _first_rows_differ(one: Any, other: Any) -> bool:
    pairs = zip(keras.tree.flatten(one), keras.tree.flatten(other), strict=False)
    rows = ([_attempt(_array, each) for each in pair] for pair in pairs if all(map(ops.is_tensor, pair)))
    return any(
        not np.allclose(a[:1], b[:1], 1e-3, 1e-5, equal_nan=True)
        for a, b in rows
        if a is not None and b is not None and a.shape == b.shape and a.shape[:1] == (ROWS,)
    )


def _same_values(one: Any, other: Any) -> bool:
    """In whatever shape."""
    return bool(_attempt(lambda: np.array_equal(_array(one).ravel(), _array(other).ravel())))


def _standardised_ids(calls: list[Call], spec: Spec) -> Iterator[Problem]:
    for layer, given in ((call.layer, call.given) for call in calls):
        values = _attempt(_array, given) if isinstance(layer, keras.layers.Embedding) else None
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
        values = _attempt(_array, given) if ops.is_tensor(given) else None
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


@contextmanager
def _watched(model: keras.Model) -> Iterator[list[Call]]:
    """In the order in which they began."""
    calls: list[Call] = []

    def call(layer: keras.Layer, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        calls.append(own := Call(layer, next(iter(arguments), None)))
        own.output = original(*arguments, **options)
        return own.output

    layers = [
        each for each in model._flatten_layers() if not isinstance(each, keras.Model) and "call" not in vars(each)
    ]
    for layer in layers:
        vars(layer)["call"] = partial(call, layer, layer.call)
    try:
        yield calls
    finally:
        for layer in layers:
            del vars(layer)["call"]


def _learns(layer: keras.Layer) -> bool:
    """Or did so once, and is frozen."""
    own = [*layer._trainable_variables, *layer._non_trainable_variables]
    return isinstance(layer, keras.layers.RNN) or (bool(own) and not isinstance(layer, keras.layers.Normalization))


def _perturbed(model: keras.Model, force: int = 1, draws: int = 2) -> Iterator[list[Any]]:
    """Weights as training might leave them, or so many times farther, with each random change made both ways."""
    for seed, sign in product(range(draws * (force - 1), draws * force), (force, -force)):
        random, moved = np.random.default_rng(seed), []
        for variable in model.trainable_variables:
            scale = 3 if len(variable.shape) < 2 else math.prod(variable.shape[:-1]) ** -0.5
            change = sign * scale * random.standard_normal(variable.shape, np.float32)
            value = variable.value + ops.cast(change, variable.dtype)
            moved.append(variable.constraint(value) if variable.constraint else value)
        yield moved


def _made_up(field: Field) -> Any:
    random, shape = np.random.default_rng(0), (ROWS, *field.shape)
    if field.pixels:
        values: np.ndarray = random.uniform(size=shape)
        values[-2], values[-1] = 0, 1
    else:
        values = random.integers(field.size, size=shape) if field.dtype == "int32" else random.normal(size=shape)
    return ops.cast(values, field.dtype)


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


def _one_hot(labels: np.ndarray, count: int) -> np.ndarray:
    return (labels[..., None] == np.arange(count)).astype(np.float32)


def _same(one: Any, other: Any) -> bool:
    return np.array_equal(_array(one), _array(other), equal_nan=True)


def _array(tensor: Any) -> np.ndarray:
    return ops.convert_to_numpy(tensor).astype(np.float32)


def _attempt(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The user's code may raise anything."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)
    return None
