"""What a model sees of a dataset, known from the manifest alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tpuline.job.documents.manifest import ONE_HOT_CATEGORIES, Column
from tpuline.job.documents.parent import Parent
from tpuline.job.pretrained import Snapshot

HASHED_WORDS = 4096
"""The inputs that a column of free text fills."""
DAY = 24 * 3600
LONG_CYCLES = (7 * DAY, 365.2425 * DAY)

INPUT = "input"
"""The name of the one tensor that holds all features."""


@dataclass(frozen=True)
class Field:
    """One tensor of an example. Its shape leaves out the batch."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    size: int = 1
    """For indices, how many there are: classes, characters, or a category's values and the unknown one."""
    pixels: bool = False
    """They are sent to the device as bytes, and scaled there."""
    counts: Sequence[int] = field(default=(), repr=False, compare=False)
    """How many training rows have each index from 1 on, for a named category; or each length, for an encoder's mask."""
    added: int = field(default=0, repr=False, kw_only=True)
    """For a named category: how much of `size` warm starts have added. Choose an embedding's width by the rest."""
    knots: Sequence[float] = field(default=(), repr=False, compare=False)
    """For a named number: its distinct training values, or quantiles of them, standardised as it is."""
    reach: tuple[float, float] = field(default=(-1.5, 1.5), repr=False, compare=False, kw_only=True)
    """For a number to predict: values that a model must be able to answer with."""

    @property
    def sent_dtype(self) -> str:
        return "uint8" if self.pixels else self.dtype


NO_TARGET = Field((), "int32")
"""Zeros, so that every step is given a pair."""


@dataclass(frozen=True)
class Spec:
    """One preprocessed example. A lone input or target is a tensor. Several, and named inputs, are a dict."""

    inputs: Mapping[str, Field]
    targets: Mapping[str, Field]
    task: str
    objective: Callable[[], dict[str, Any]] = field(repr=False, compare=False)
    """Gives the task's usual `loss` and `metrics`, as arguments of `compile`."""
    named: bool = field(default=False, kw_only=True)
    """Each column is an input of its own."""
    joined: Mapping[str, Field] = field(default_factory=dict, kw_only=True)
    """Where such inputs lie side by side in the one tensor, each one's field. An index is a float there, less 1."""
    weighted: bool = field(default=False, kw_only=True)
    """Each row has a weight."""
    pretrained: Snapshot | None = None
    parent: Parent | None = field(default=None, kw_only=True)
    """The version whose weights the model must be able to take."""
    horizon: int | None = field(default=None, kw_only=True)
    """The steps that are forecast, for a job with a horizon or several series."""

    @property
    def input_shape(self) -> Any:
        return _each(self.x, lambda one: one.shape)

    @property
    def input_dtype(self) -> Any:
        return _each(self.x, lambda one: one.dtype)

    @property
    def target_shape(self) -> Any:
        return _each(self.y, lambda one: one.shape)

    @property
    def target_dtype(self) -> Any:
        return _each(self.y, lambda one: one.dtype)

    @property
    def outputs(self) -> Any:
        """1 for a number; else how many classes or characters there are."""
        return _each(self.y, lambda one: one.size)

    @property
    def x(self) -> Any:
        return self.as_x(self.inputs)

    def as_x(self, inputs: Mapping[str, Any]) -> Any:
        return dict(inputs) if self.named else packed(inputs)

    @property
    def y(self) -> Any:
        return packed(self.targets) or NO_TARGET

    @property
    def sent_bytes(self) -> int:
        """Of an example on its way to the device."""
        fields = (*self.inputs.values(), *self.targets.values())
        return sum(math.prod(each.shape) * (1 if each.pixels else 4) for each in fields)

    def batch(self, make: Callable[[Any, str], Any], *leading: int | None, sent: bool = False) -> tuple[Any, Any]:
        """`x` and `y`, with what `make` gives for each tensor's shape and dtype."""

        def made(one: Field) -> Any:
            return make((*leading, *one.shape), one.sent_dtype if sent else one.dtype)

        return _each(self.x, made), _each(self.y, made)


def _each(fields: Field | Mapping[str, Field], function: Callable[[Field], Any]) -> Any:
    return function(fields) if isinstance(fields, Field) else {name: function(one) for name, one in fields.items()}


def packed(named: Mapping[str, Any]) -> Any:
    return next(iter(named.values())) if len(named) == 1 else dict(named)


def named_field(column: Column) -> Field:
    """A column as an input of its own."""
    if column.type == "category":
        shape = (column.length,) if column.length > 1 else ()
        return Field(shape, "int32", 1 + len(column.vocabulary), counts=column.counts, added=column.added)
    return Field((width(column),), knots=[(knot - (column.mean or 0)) / (column.std or 1) for knot in column.knots])


def width(column: Column) -> int:
    """How many of the model's inputs a column fills."""
    each = {"category": len(categories(column)), "time": 2 * len(cycles(column)), "text": HASHED_WORDS}
    return column.length * each.get(column.type, 1)


def categories(column: Column) -> list[str]:
    """The values that get an input of their own: the most common ones."""
    if column.one_hot:
        return column.one_hot
    counts = dict(zip(column.vocabulary, column.counts, strict=False))
    return sorted(sorted(column.vocabulary, key=lambda value: -counts.get(value, 0))[:ONE_HOT_CATEGORIES])


def cycles(column: Column) -> list[float]:
    """The periods, in seconds, by which a time is shown: the day, and the week and year if training spans one."""
    span = (column.max or 0) - (column.min or 0)
    return [DAY, *(period for period in LONG_CYCLES if period <= span)]
