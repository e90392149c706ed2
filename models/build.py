"""Builds a job's model, with every variable in place before the first step."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from textwrap import shorten
from typing import Any

import keras
from keras.src.optimizers.base_optimizer import BaseOptimizer
from pydantic import TypeAdapter, ValidationError

from tpuline.job.errors import BadInput, suggest
from tpuline.job.schema import Job
from tpuline.models import usercode
from tpuline.models.heads import build_losses, check_heads
from tpuline.models.horizons import check_forecast, pass_over_gaps
from tpuline.models.sanity.objective import check_objective
from tpuline.models.sanity.probes import overrides
from tpuline.models.spec import Field, Spec
from tpuline.models.warm_start import match_parent
from tpuline.models.weights import by_path, fresh_names

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "highest": "float32"}
FROM_THE_JOB = ("steps", "learning_rate")


def build_model(
    job: Job, spec: Spec, code: Path | None, steps: int | None = None, checked: bool = False
) -> keras.Model:
    """The compiled model; call it inside a strategy's scope. `steps`, the run's length, shapes rate schedules.

    `checked` refuses a loss, a metric or a layer that does not suit the data. That computes, so it is not for a scope.
    """
    origin, source = _function(job, code)
    keras.utils.set_random_seed(job.train.seed)
    try:
        with _policy(POLICIES[job.train.precision]), fresh_names(), source as build:
            arguments = _arguments(build, origin, job, steps or job.train.steps or 1000)
            model = build(spec, **arguments)
            if not isinstance(model, keras.Model):
                raise BadInput(f"{origin} returned {type(model).__name__}. End it with `return model`, a keras.Model.")
            if not model.compiled:
                raise BadInput(f"{origin} returned a model that is not compiled. Call model.compile(optimizer, loss).")
            if any(optimizer.gradient_accumulation_steps for optimizer in optimizers(model)):
                raise BadInput(
                    f"{origin} sets gradient_accumulation_steps, which Keras cannot run on mirrored replicas. "
                    "Remove it, raise train.batch_size, and set train.accumulate."
                )
            if job.train.learning_rate and "learning_rate" not in arguments:
                _set_rate(model, origin, job.train.learning_rate)
            with _unmasked(model, spec):
                _build_variables(model, origin, spec, job, checked)
    except (TypeError, ValueError, RuntimeError) as error:
        shape = "spec.inputs, as a dict by column," if spec.named else "spec.input_shape"
        raise BadInput(
            f"{origin} cannot be built for inputs of shape {shorten(str(spec.input_shape), 300)} and {spec.outputs} "
            f"outputs. {usercode.summary(error)} Check model.options, and shape the model by {shape} and spec.outputs."
        ) from error
    if spec.parent:
        match_parent(model, spec.parent)
    return model


def options_of(job: Job, code: Path | None) -> dict[str, Any]:
    """The arguments that the model's function gets, or else has as defaults. Raises BadInput for a wrong option."""
    origin, source = _function(job, code)
    with source as build:
        parameters = inspect.signature(build).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        return defaults | _arguments(build, origin, job, job.train.steps or 1000)


def optimizers(model: keras.Model) -> list[keras.Optimizer]:
    """The model's own, and any that it holds as an attribute for a custom train_step."""
    found = [value for value in vars(model).values() if isinstance(value, BaseOptimizer)]
    return list({id(optimizer): optimizer for optimizer in found}.values())


def state_of(model: keras.Model) -> dict[str, keras.Variable]:
    """By path, what a checkpoint holds."""
    return by_path([*model.weights, *(variable for each in optimizers(model) for variable in each.variables)])


def moving_averages(model: keras.Model) -> list[tuple[keras.Variable, keras.Variable]]:
    """Each weight of which an optimizer with `use_ema` keeps an average, with that average."""
    averaging = (optimizer for optimizer in optimizers(model) if optimizer.use_ema)
    pairs = (zip(each._trainable_variables, each._model_variables_moving_average, strict=True) for each in averaging)
    return [pair for each in pairs for pair in each]


def _function(job: Job, code: Path | None) -> tuple[str, AbstractContextManager[Callable[..., Any]]]:
    """Its name in messages, and what opens it."""
    assert job.model
    if job.model.build:
        assert code
        return job.model.build, usercode.opened(code, job.model.build)
    if job.model.pretrained:
        build = import_module("tpuline.models.pretrained.build").build
        return job.model.pretrained, nullcontext(partial(build, job.model))
    return f"recipe {job.model.recipe}", nullcontext(import_module(f"tpuline.models.recipes.{job.model.recipe}").build)


@contextmanager
def _policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _arguments(build: Callable[..., Any], origin: str, job: Job, steps: int) -> dict[str, Any]:
    """The job's options, with its length and rate for a function that names them."""
    assert job.model
    parameters = inspect.signature(build).parameters
    if not parameters:
        raise BadInput(f"{origin} must take the data's description first. Write `def {build.__name__}(spec):`.")
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        known = list(parameters)[1:]
        for option in job.model.options:
            if option not in known:
                choices = [name for name in known if name not in FROM_THE_JOB]
                advice = suggest(option, choices) if choices else "It takes none."
                raise BadInput(f"model.options: {origin} has no option '{option}'. {advice}")
    arguments: dict[str, Any] = {"steps": steps} if "steps" in parameters else {}
    for option, value in job.model.options.items():
        arguments[option] = value if job.model.build else _validated(parameters[option], value)
    if job.train.learning_rate and "learning_rate" in parameters:
        arguments["learning_rate"] = job.train.learning_rate
    return arguments


def _validated(parameter: inspect.Parameter, value: object) -> object:
    try:
        return TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        wanted = error.errors()[-1 if isinstance(value, list) else 0]["msg"].removeprefix("Input ")
        raise BadInput(f"model.options.{parameter.name} is {value!r}, and {wanted}.") from None


def _set_rate(model: keras.Model, origin: str, rate: float) -> None:
    try:
        for optimizer in optimizers(model):
            optimizer.learning_rate = rate
    except TypeError:
        raise BadInput(
            f"train.learning_rate cannot replace the schedule that {origin} sets. "
            "Give the function a `learning_rate` parameter, or remove the key."
        ) from None


@contextmanager
def _unmasked(model: keras.Model, spec: Spec) -> Iterator[None]:
    """Sequential swallows the error of a layer that cannot be traced, and then fails in an innocent one."""
    try:
        yield
    except TypeError:
        x, _ = spec.batch(keras.KerasTensor, 1)
        for layer in model.layers if isinstance(model, keras.Sequential) else ():
            x = layer(x)
        raise


def _build_variables(model: keras.Model, origin: str, spec: Spec, job: Job, checked: bool) -> None:
    x, y = spec.batch(keras.KerasTensor, job.batch_size)
    check_output = partial(check_forecast, model, spec.horizon) if spec.horizon else _check_output
    if len(spec.targets) > 1:
        check_heads(model, origin, spec, output := model(x))
        for name, field in spec.targets.items():
            check_output(output[name], f"{origin}, for '{name}',", field)
    if checked:
        check_objective(model, replace(spec, weighted=spec.weighted or bool(job.train.class_weight)), x)
    if not overrides(model, "train_step") and len(spec.targets) == 1:
        check_output(model(x), origin, spec.y)
    if spec.horizon:
        pass_over_gaps(model)
    if len(spec.targets) > 1 and model._compile_loss:
        build_losses(model, y, output)
    model._symbolic_build(data_batch=(x, y))
    if not model.trainable_weights:
        raise BadInput(f"{origin} returned a model with nothing to train. Leave at least one layer trainable.")


def _check_output(output: object, origin: str, target: Field) -> None:
    """A wrong shape would be broadcast against the target, and train on without a word."""
    places = target.shape if target.dtype == "int32" else ()
    wanted = (*places, target.size)
    allowed = [wanted, (), (1,)] if target.size <= 2 and not places else [wanted]
    if isinstance(output, keras.KerasTensor) and None not in output.shape[1:] and output.shape[1:] not in allowed:
        raise BadInput(
            f"{origin} gives each example an output of shape {output.shape[1:]}, but the data needs {wanted}. "
            "End the model with Dense(spec.outputs)."
        )
