"""Whether the loss and the metrics suit the targets."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.src.trainers.compile_utils import get_loss, get_metric

from tpuline.job.problem import Problem, Refusal
from tpuline.models.heads import for_each_head
from tpuline.models.sanity.probes import (
    ROWS,
    as_array,
    attempt,
    name_layer,
    one_hot,
    overrides,
)
from tpuline.models.spec import Spec

Measure = Callable[[np.ndarray, np.ndarray], float | None]
"""A loss or a metric, of targets and outputs. None where it raises."""
STATEFUL = (
    "It keeps state from one batch to the next. Batches are shuffled, and the export answers each example by itself.",
    "Remove stateful=True and the Input's batch_size. For a longer memory, raise data.window.",
)
LOGITS_LOSS = "keras.losses.{}Crossentropy(from_logits=True)"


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


def _classes(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    count, single = spec.outputs, shape in ((), (1,)) and not spec.target_shape
    if count < 2 or not (count == 2 if single else shape == (*spec.target_shape, count)):
        return
    # An axis as long as another could be broadcast against it with no error.
    rows = min({2, 3, 4, 5} - {count, *spec.target_shape})
    labels = [np.full((rows, *spec.target_shape), label, np.int32) for label in range(min(count, 3))]

    def sure_of(y: np.ndarray) -> np.ndarray:
        chosen = y.reshape(rows, *shape) if single else one_hot(y, count)
        return (chosen * 0.999 + 0.001 / count).astype(np.float32)

    def wants_one_hot(measure: Measure) -> bool:
        given: list[Any] = [measure(y, sure_of(y)) for y in labels]
        if single or (None not in given and np.allclose(given, given[0])):
            return False
        right, wrong = ([measure(one_hot(y, count), sure_of((y + by) % count)) for y in labels] for by in (0, 1))
        return None not in right and (None in given or (right != wrong and not np.allclose(given, np.array(right))))

    targets = f"the targets are class indices, from 0 to {count - 1}"
    if loss := loss_of(model, labels[0], sure_of(labels[0])):
        gains: list[Any] = [_gain(loss, y, sure_of(y), sure_of((y + 1) % count)) for y in labels]
        where, fix = name_loss(model), _fitting_loss(single)
        if wants_one_hot(loss):
            binary = "binary" in where.lower()
            why = "It takes a yes or no for each output" if binary else "It takes one-hot targets"
            yield Problem(where=where, why=f"{why}, but there are {count} classes and {targets}.", fix=fix)
        elif single and None in gains and loss(labels[1], one_hot(labels[1], 2)) is not None:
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
    if math.prod(shape) != truths[0][0].size or not (loss := loss_of(model, truths[0], truths[0])):
        return
    gains = [_gain(loss, y, *(each.reshape(ROWS, *shape) for each in (y, y + by))) for y in truths for by in (-2, 2)]
    if any(gain is not None and gain <= 0 for gain in gains):
        yield Problem(
            where=name_loss(model),
            why="It is not lowest at the right answer. The target is a standardised number, so it may be negative.",
            fix="Use 'mse', 'mae' or 'huber'. If the target is a class, name it as a category in data.types.",
        )


def _targetless(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    outputs = np.full((ROWS, *shape), 0.25, np.float32)
    if overrides(model, "train_step") or not (loss := loss_of(model, outputs, outputs)):
        return
    if loss(outputs * 0, outputs) != loss(outputs * 4, outputs):
        yield Problem(
            where=name_loss(model),
            why="It compares the outputs with a target, and this data has none.",
            fix="To learn the input itself, compile with no loss and call self.add_loss, or override compute_loss.",
        )


def _lost_weights(model: keras.Model, spec: Spec, shape: tuple[int, ...]) -> Iterator[Problem]:
    """Keras multiplies whatever the loss returns by the weights, even a mean over the whole batch."""
    y, outputs = np.ones((ROWS, *spec.target_shape), spec.target_dtype), np.full((ROWS, *shape), 0.25, np.float32)
    loss = spec.weighted and model.loss is not None and attempt(get_loss, keras.tree.flatten(model.loss)[0], y, outputs)
    each = attempt(loss.call, ops.convert_to_tensor(y), ops.convert_to_tensor(outputs)) if loss else None
    if each is not None and not len(each.shape):
        yield Problem(
            where=name_loss(model),
            why="It gives one number for the whole batch, so the weights of rows and classes would do nothing.",
            fix="Return a loss for each row: take the mean over axis=-1 only.",
        )


def _fitting_loss(single: bool) -> str:
    if single:
        return f"Use binary_crossentropy after a sigmoid, or {LOGITS_LOSS.format('Binary')}."
    return f"Use sparse_categorical_crossentropy after a softmax, or {LOGITS_LOSS.format('SparseCategorical')}."


def loss_of(model: keras.Model, y: np.ndarray, outputs: np.ndarray) -> Measure | None:
    given = keras.tree.flatten(model.loss)
    loss = attempt(get_loss, given[0], y, outputs) if len(given) == 1 else None
    return loss and partial(_measure, loss)


def _metrics(model: keras.Model, y: np.ndarray, outputs: np.ndarray) -> list[keras.Metric]:
    compiled = model._compile_metrics
    if not compiled or overrides(model, "compute_metrics"):
        return []
    given = keras.tree.flatten([compiled._user_metrics, compiled._user_weighted_metrics])
    return [metric for each in given if each is not None and (metric := attempt(get_metric, each, y, outputs))]


def _measure(function: Any, y: np.ndarray, outputs: np.ndarray) -> float | None:
    value = attempt(lambda: float(as_array(function(ops.convert_to_tensor(y), ops.convert_to_tensor(outputs))).mean()))
    if isinstance(function, keras.Metric):
        attempt(function.reset_state)
    return value


def _gain(loss: Measure, y: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> float | None:
    """How much lower the loss is for the right outputs."""
    low, high = loss(y, right), loss(y, wrong)
    return None if low is None or high is None or not math.isfinite(high - low) else high - low


def name_loss(model: keras.Model) -> str:
    loss = keras.tree.flatten(model.loss)[0]
    return f"the loss '{getattr(loss, 'name', getattr(loss, '__name__', loss))}'"
