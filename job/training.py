"""The job file's `model` and `train` sections, and the recipes' defaults."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from tpuline.job.augment import Augment
from tpuline.job.base import Section
from tpuline.job.errors import BadInput, suggest


@dataclass(frozen=True)
class Recipe:
    """What is known of a recipe without loading TensorFlow."""

    kinds: tuple[str, ...]
    batch_size: int
    epochs: int


RECIPES = {
    "simple_rnn": Recipe(("timeseries",), batch_size=16, epochs=50),
    "mlp": Recipe(("table", "timeseries", "tfrecords"), batch_size=32, epochs=50),
    "char_lstm": Recipe(("text",), batch_size=64, epochs=10),
    "cnn": Recipe(("images", "tfrecords"), batch_size=64, epochs=10),
    "dcgan": Recipe(("images", "tfrecords"), batch_size=64, epochs=10),
}
OWN_MODEL = Recipe((), batch_size=32, epochs=10)


class Model(Section):
    recipe: str | None = None
    """A built-in model: simple_rnn, mlp, char_lstm, cnn or dcgan."""
    build: str | None = None
    """FILE.py:FUNCTION, which returns a compiled Keras model."""
    options: dict[str, JsonValue] = {}
    """Keyword arguments for the recipe or the function."""
    requirements: str | None = None
    """A pip requirements file, for what the model's code imports."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self.recipe = self.recipe and self.recipe.lower()
        if (self.recipe is None) == (self.build is None):
            raise ValueError("give either 'recipe: simple_rnn' or 'build: model.py:build'")
        if self.build is not None and not re.fullmatch(r".+\.py:\w+", self.build):
            raise ValueError(f"write 'build' as FILE.py:FUNCTION, such as model.py:build, not '{self.build}'")
        if self.recipe is not None and self.recipe not in RECIPES:
            raise ValueError(f"there is no recipe '{self.recipe}'. {suggest(self.recipe, RECIPES)}")
        return self

    @property
    def defaults(self) -> Recipe:
        return RECIPES[self.recipe] if self.recipe else OWN_MODEL


class Train(Section):
    epochs: PositiveInt | None = None
    """Passes over the training data."""
    steps: PositiveInt | None = None
    """Batches to train on, in place of epochs."""
    batch_size: PositiveInt | None = None
    """Examples in a step, over all replicas together."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes the first weights, the order of examples and dropout."""
    learning_rate: PositiveFloat | None = None
    """Replaces the model's own rate."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type of the arithmetic. Weights and the loss stay in float32."""
    checkpoint_steps: PositiveInt | None = None
    """Take a checkpoint every so many steps, and not by time."""
    checkpoint_seconds: PositiveFloat = 300
    """The time between checkpoints."""
    validate_every: PositiveInt | None = None
    """Steps between validations. By default, an epoch's."""
    early_stopping: PositiveInt | None = None
    """Stop after so many validations with no better loss."""
    augment: Augment | None = None
    """Random changes to training images, made on the host."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        # `--set train.steps=100` must be able to shorten a job whose file gives epochs.
        if self.steps:
            self.epochs = None
        return self


def check_batch(batch_size: int, replicas: int, where: str) -> None:
    if batch_size % replicas:
        below = batch_size - batch_size % replicas
        raise BadInput(
            f"train.batch_size: the {replicas} replicas of {where} cannot share a batch of {batch_size} evenly. "
            f"Use {f'{below} or ' if below else ''}{below + replicas}."
        )
