"""A model with several targets, seen as one model for each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras

from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem, Refusal
from tpuline.models.patching import replaced
from tpuline.models.spec import Spec


class Head(keras.Model):
    def __init__(self, whole: keras.Model, target: str, loss: Any) -> None:
        super().__init__(name="head", dtype="float32")
        self.whole, self.target, self.built = whole, target, True
        self.compile(optimizer=None, loss=loss)

    def call(self, x: Any, training: bool = False) -> Any:
        return self.whole(x, training=training)[self.target]


def heads(model: keras.Model, spec: Spec) -> Iterator[tuple[str, Head, Spec]]:
    for name, loss in _losses(model, spec).items():
        yield name, Head(model, name, loss), replace(spec, targets={name: spec.targets[name]})


def for_each_head(model: keras.Model, spec: Spec, check: Callable[[Head, Spec], list[Problem] | None]) -> list[Problem]:
    """What a check of one target returns or refuses, with the target's name."""

    def named(name: str, problems: list[Problem]) -> list[Problem]:
        return [problem.model_copy(update={"where": f"{problem.where}, for '{name}'"}) for problem in problems]

    warnings = []
    for name, head, own in heads(model, spec):
        try:
            warnings += named(name, check(head, own) or [])
        except Refusal as refusal:
            raise Refusal(named(name, refusal.problems)) from None
    return warnings


def check_heads(model: keras.Model, origin: str, spec: Spec, output: object) -> None:
    """Keras would pair other structures by position, and leave a target with no loss untrained."""
    names = [*spec.targets]
    if not isinstance(output, Mapping) or output.keys() != spec.targets.keys():
        raise BadInput(
            f"{origin} must answer with a dict that holds each of {names}. End the model with "
            "{name: Dense(target.size)(x) for name, target in spec.targets.items()}."
        )
    given = model.loss
    if isinstance(given, list | tuple) or (isinstance(given, Mapping) and None in _losses(model, spec).values()):
        raise BadInput(f"{origin} must give `compile` one loss, or a dict with a loss for each of {names}.")


def build_losses(model: keras.Model, y: Any, output: Any) -> None:
    """Keras names a metric's variables after each target, and TensorFlow refuses a name with a space or a bracket."""

    def mean(name: str) -> keras.Metric:
        metric = keras.metrics.Mean(name="target_loss")
        metric.name = name
        return metric

    with replaced(keras.src.metrics, "Mean", mean):
        model._compile_loss.build(y, output)


def _losses(model: keras.Model, spec: Spec) -> dict[str, Any]:
    return {name: model.loss.get(name) if isinstance(model.loss, Mapping) else model.loss for name in spec.targets}
