"""Made-up examples and weights, and what a model does with them."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import keras
import numpy as np
from keras import ops

from tpuline.models.spec import Field

ROWS = 4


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


@contextmanager
def watched(model: keras.Model) -> Iterator[list[Call]]:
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


def perturbed(model: keras.Model, force: int = 1, draws: int = 2) -> Iterator[list[Any]]:
    """Weights as training might leave them, or so many times farther, with each random change made both ways."""
    for seed, sign in product(range(draws * (force - 1), draws * force), (force, -force)):
        random, moved = np.random.default_rng(seed), []
        for variable in model.trainable_variables:
            scale = 3 if len(variable.shape) < 2 else math.prod(variable.shape[:-1]) ** -0.5
            change = sign * scale * random.standard_normal(variable.shape, np.float32)
            value = variable.value + ops.cast(change, variable.dtype)
            moved.append(variable.constraint(value) if variable.constraint else value)
        yield moved


def made_up(field: Field) -> Any:
    random, shape = np.random.default_rng(0), (ROWS, *field.shape)
    if field.pixels:
        values: np.ndarray = random.uniform(size=shape)
        values[-2], values[-1] = 0, 1
    else:
        values = random.integers(field.size, size=shape) if field.dtype == "int32" else random.normal(size=shape)
    return ops.cast(values, field.dtype)


def one_hot(labels: np.ndarray, count: int) -> np.ndarray:
    return (labels[..., None] == np.arange(count)).astype(np.float32)


def same(one: Any, other: Any) -> bool:
    return np.array_equal(as_array(one), as_array(other), equal_nan=True)


def same_values(one: Any, other: Any) -> bool:
    """In whatever shape."""
    return bool(attempt(lambda: np.array_equal(as_array(one).ravel(), as_array(other).ravel())))


def as_array(tensor: Any) -> np.ndarray:
    return ops.convert_to_numpy(tensor).astype(np.float32)


def attempt(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The user's code may raise anything."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)
    return None
