"""Builds a job's model, with every variable in place before the first step."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.src.optimizers.base_optimizer import BaseOptimizer
from pydantic import TypeAdapter, ValidationError

from tpuline.job.errors import BadInput, TpulineError, suggest
from tpuline.job.schema import Job
from tpuline.trainer import usercode
from tpuline.trainer.spec import Spec

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}
FROM_THE_JOB = ("steps", "learning_rate")


def build_model(job: Job, spec: Spec, code: Path | None, steps: int | None = None) -> keras.Model:
    """The compiled model; call it inside a strategy's scope. `steps`, the run's length, shapes rate schedules."""
    assert job.model
    origin = job.model.build or f"recipe {job.model.recipe}"
    if job.model.build:
        assert code
        source: Any = usercode.opened(code, job.model.build)
    else:
        source = nullcontext(import_module(f"tpuline.trainer.recipes.{job.model.recipe}").build)

    keras.utils.set_random_seed(job.train.seed)
    try:
        with _policy(POLICIES[job.train.precision]), source as build:
            arguments = _arguments(build, origin, job, steps or job.train.steps or 1000)
            model = build(spec, **arguments)
            if not isinstance(model, keras.Model):
                raise BadInput(f"{origin} returned {type(model).__name__}. End it with `return model`, a keras.Model.")
            if not model.compiled:
                raise BadInput(f"{origin} returned a model that is not compiled. Call model.compile(optimizer, loss).")
            if any(optimizer.gradient_accumulation_steps for optimizer in optimizers(model)):
                raise BadInput(
                    f"{origin} sets gradient_accumulation_steps, which Keras cannot run on mirrored replicas. "
                    "Remove it, and raise train.batch_size."
                )
            if job.train.learning_rate and "learning_rate" not in arguments:
                _set_rate(model, origin, job.train.learning_rate)
            _build_variables(model, origin, spec, job.batch_size)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(
            f"{origin} cannot be built for inputs of shape {spec.input_shape} and {spec.outputs} outputs. "
            f"{usercode.summary(error)} Check model.options, and shape the model by spec.input_shape and spec.outputs."
        ) from error
    return model


def optimizers(model: keras.Model) -> list[keras.Optimizer]:
    """The model's own, and any that it holds as an attribute for a custom train_step."""
    found = [value for value in vars(model).values() if isinstance(value, BaseOptimizer)]
    return list({id(optimizer): optimizer for optimizer in found}.values())


def read_arrays(file: Path) -> list[np.ndarray]:
    """What np.savez wrote, in order."""
    with np.load(file) as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive))]


def load_weights(model: keras.Model, file: Path) -> None:
    assign(model.weights, read_arrays(file))


def assign(variables: list[keras.Variable], arrays: list[np.ndarray]) -> None:
    if [array.shape for array in arrays] != [tuple(variable.shape) for variable in variables]:
        raise TpulineError("The saved weights do not fit the model. Its function must build the same one each time.")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


@contextmanager
def averaged(model: keras.Model) -> Iterator[None]:
    """Lends the model the moving averages that an optimizer with `use_ema` keeps of its weights."""
    averaging = [optimizer for optimizer in optimizers(model) if optimizer.use_ema]
    variables = [variable for optimizer in averaging for variable in optimizer._trainable_variables]
    trained = [variable.numpy() for variable in variables]
    assign(variables, [mean.numpy() for optimizer in averaging for mean in optimizer._model_variables_moving_average])
    yield
    assign(variables, trained)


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
        arguments[option] = _validated(parameters[option], value) if job.model.recipe else value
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


def _build_variables(model: keras.Model, origin: str, spec: Spec, batch_size: int) -> None:
    x = keras.KerasTensor((batch_size, *spec.input_shape), spec.input_dtype)
    y = keras.KerasTensor((batch_size, *spec.target_shape), spec.target_dtype)
    if type(model).train_step is keras.Model.train_step and spec.task != "unlabelled":
        _check_output(model(x), origin, spec)
        _check_loss(model.loss, origin)
    model._symbolic_build(data_batch=(x, y))
    if not model.trainable_weights:
        raise BadInput(f"{origin} returned a model with nothing to train. Leave at least one layer trainable.")


def _check_output(output: object, origin: str, spec: Spec) -> None:
    """A wrong shape would be broadcast against the target, and train on without a word."""
    wanted = (*spec.target_shape, spec.outputs) if spec.task == "language" else (spec.outputs,)
    allowed = [wanted, (), (1,)] if spec.outputs <= 2 and spec.task != "language" else [wanted]
    if isinstance(output, keras.KerasTensor) and None not in output.shape[1:] and output.shape[1:] not in allowed:
        raise BadInput(
            f"{origin} gives each example an output of shape {output.shape[1:]}, but the data needs {wanted}. "
            "End the model with Dense(spec.outputs)."
        )


def _check_loss(loss: object, origin: str) -> None:
    if getattr(loss, "name", getattr(loss, "__name__", loss)) == "categorical_crossentropy":
        raise BadInput(
            f"{origin} has a loss for one-hot targets, and the targets are class numbers. "
            "Use sparse_categorical_crossentropy."
        )
