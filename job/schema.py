"""The job file as a whole."""

from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from tpuline.job.base import Section
from tpuline.job.data import Data
from tpuline.job.schedule import Schedule
from tpuline.job.script import Script
from tpuline.job.tpu import Budget, Tpu
from tpuline.job.training import RECIPES, Model, Train


class Gate(Section):
    max_drift: PositiveFloat = 3.0
    """Stop before renting when a column has moved so many standard deviations from the current model's data."""


class Sections(Section):
    """A job file's sections, each sound by itself."""

    name: str = Field(min_length=1, max_length=100)
    """The name under which runs and model versions are kept."""
    data: Data | None = None
    """What to learn from."""
    model: Model | None = None
    """What to train."""
    train: Train = Field(default_factory=Train)
    """How to train it."""
    script: Script | None = None
    """A program of your own, in place of `model` and `train`."""
    tpu: Tpu = Field(default_factory=Tpu)
    """What to rent."""
    budget: Budget = Field(default_factory=Budget)
    """When to stop renting."""
    gate: Gate = Field(default_factory=Gate)
    """What new data must pass."""
    schedule: Schedule | None = None
    """When to retrain."""


class Job(Sections):
    """One job: data, a model or a script, and the TPU to run it on."""

    @model_validator(mode="after")
    def _model_or_script(self) -> Self:
        if self.script:
            if self.model or self.train != Train():
                raise ValueError("'script' takes the place of 'model' and 'train': remove one or the other")
            return self
        if not self.model or not self.data:
            raise ValueError("a job needs 'data' and 'model', or else 'script'")
        if self.train.augment and self.data.kind not in ("images", "tfrecords"):
            raise ValueError(f"train.augment changes images, and the data is of kind '{self.data.kind}': remove it")
        defaults = self.model.defaults
        if self.model.recipe and self.data.kind not in defaults.kinds:
            fitting = [name for name, recipe in RECIPES.items() if self.data.kind in recipe.kinds]
            raise ValueError(
                f"recipe '{self.model.recipe}' does not take data of kind '{self.data.kind}': "
                f"set model.recipe to {' or '.join(fitting)}"
            )
        self.train.batch_size = self.train.batch_size or defaults.batch_size
        if not self.train.steps:
            self.train.epochs = self.train.epochs or defaults.epochs
        return self

    @property
    def batch_size(self) -> int:
        return self.train.batch_size or 1
