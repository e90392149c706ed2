"""The job file as a whole."""

import math
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from tpuline.job.base import Section
from tpuline.job.data import KINDS, TOKEN_WINDOW, Data
from tpuline.job.errors import suggest
from tpuline.job.metrics import HIGHER_IS_BETTER, kind_of
from tpuline.job.pretrained import ROLES
from tpuline.job.problem import Problem
from tpuline.job.schedule import Schedule
from tpuline.job.script import Script
from tpuline.job.secrets import LIKE_A_SECRET, Secrets
from tpuline.job.serve import Serve
from tpuline.job.sweep import VARIABLES, Sweep
from tpuline.job.tpu import Budget, Machine, Tpu
from tpuline.job.training import RECIPES, TUNING, Model, Recipe, Train


class Gate(Section):
    max_drift: PositiveFloat = 3.0
    """Stop before renting if a column has moved by this many standard deviations, or its scale has changed by this
    factor."""
    tolerance: float | None = Field(default=None, ge=0, le=1)
    """The share by which a new model's metric may be worse than the current version's, on new data. By default,
    0.05."""
    metric: str | None = None
    """The metric by which a new model is compared with the baseline and the current version. By default, the task's
    own."""
    slices: list[str] = []
    """Columns of up to 1,000 categories or whole numbers. A new model must also pass on each of their values."""
    promote: Literal["auto", "manual"] = "auto"
    """With `manual`, a model that passes the gate is served only after `tpuline promote`."""

    @field_validator("slices", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _one_or_several(cls, names: object) -> object:
        return [names] if isinstance(names, str | int) else names

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        kind = kind_of(metric)
        if kind.lower() not in HIGHER_IS_BETTER:
            raise ValueError(f"the gate cannot judge by '{kind}'. {suggest(kind, HIGHER_IS_BETTER)}")
        return metric.removesuffix(kind) + kind.lower()

    @property
    def on_new_data(self) -> float:
        return 0.05 if self.tolerance is None else self.tolerance


class Sections(Section):
    """A job file's sections, each sound by itself."""

    name: str = Field(min_length=1, max_length=100)
    """The name under which runs and model versions are kept: any text of up to 100 characters."""
    data: Data | None = None
    """What to learn from."""
    model: Model | None = None
    """What to train."""
    train: Train = Field(default_factory=Train)
    """How to train it."""
    sweep: Sweep | None = None
    """Settings to search, on one node. The best make the model."""
    script: Script | None = None
    """A program of your own, in place of `model` and `train`."""
    include: list[str] = Field(default=[], max_length=1000)
    """Globs for files of the job's folder that you want uploaded, although they would be left out."""
    secrets: Secrets = {}
    """Variables for a script, `model.build`, the model hub or a source's address, as `{VARIABLE: SECRET}`. Each secret
    is a name in Secret Manager. A local run takes your own variables."""
    tpu: Tpu = Field(default_factory=Tpu)
    """What to rent."""
    machine: Machine | None = None
    """A GPU or CPU machine, in place of `tpu`."""
    budget: Budget = Field(default_factory=Budget)
    """When to stop renting."""
    gate: Gate = Field(default_factory=Gate)
    """What new data, and a new model, must pass."""
    schedule: Schedule | None = None
    """When to retrain."""
    serve: Serve | None = None
    """An endpoint on Cloud Run, which `pulumi up` declares."""

    @field_validator("include", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _inside_the_folder(cls, given: object) -> object:
        patterns = [given] if isinstance(given, str) else given
        for pattern in map(str, patterns if isinstance(patterns, list) else ()):
            if pattern.startswith(("/", "~")) or ".." in pattern.split("/") or "\0" in pattern:
                raise ValueError(f"{pattern!r} lies outside the job file's folder: copy it or link it into that")
        return patterns

    @model_validator(mode="after")
    def _data_for_named_inputs(self) -> Self:
        kinds = [name for name, kind in KINDS.items() if "named" in kind.keys]
        if self.data and self.model and self.data.kind in kinds:
            data = self.data.as_panel() if self.model.named and self.data.kind == "timeseries" else self.data
            self.data = data.model_copy(update={"named": self.model.named})
        elif self.data and self.model and self.model.build and self.model.inputs:
            raise ValueError(f"model.inputs is for data of kind {' or '.join(kinds)}: remove it")
        return self

    @model_validator(mode="before")
    @classmethod
    def _window_of_tokens(cls, values: Any) -> Any:
        """A text's own default counts characters."""
        data, model = (values.get(key) if isinstance(values, dict) else None for key in ("data", "model"))
        if (
            isinstance(data, dict)
            and isinstance(model, dict)
            and model.get("pretrained")
            and data.get("kind") == "text"
        ):
            return values | {"data": {"window": TOKEN_WINDOW} | data}
        return values

    @model_validator(mode="after")
    def _suits_a_pretrained_model(self) -> Self:
        if self.data and self.model and self.model.pretrained and self.data.kind not in ROLES:
            raise ValueError(f"a pretrained model takes data of kind {', '.join(ROLES)}: set model.recipe instead")
        return self


class Job(Sections):
    """One job: data, a model or a script, and the TPU to run it on."""

    @model_validator(mode="after")
    def _tpu_or_machine(self) -> Self:
        # A job that was dumped whole has every key of `tpu`, each at its default.
        if self.machine and (self.tpu.as_set() or self.tpu.model_fields_set == {"type"}):
            raise ValueError("'machine' takes the place of 'tpu': remove one or the other")
        return self

    @model_validator(mode="after")
    def _model_or_script(self) -> Self:
        if self.script:
            if self.model or self.train != Train():
                raise ValueError("'script' takes the place of 'model' and 'train': remove one or the other")
            if twice := sorted(self.secrets.keys() & self.script.env.keys()):
                raise ValueError(f"{twice[0]} is in both 'secrets' and 'script.env': remove it from script.env")
            return self
        if not self.model or not self.data:
            raise ValueError("a job needs 'data' and 'model', or else 'script'")
        if self.train.augment and self.data.kind not in ("images", "tfrecords"):
            raise ValueError(f"train.augment changes images, and the data is of kind '{self.data.kind}': remove it")
        if self.train.refit and not self.data.is_panel:
            raise ValueError("train.refit is for a forecast with data.horizon or data.series: remove it")
        if self.tpu.type.startswith("tpu7x"):
            self.train.require_jax(f"tpu.type {self.tpu.type}, for which there is no TensorFlow,")
        if not self.model.pretrained and (self.data.kind == "chat" or (self.data.kind == "table" and self.data.window)):
            needing = "kind chat" if self.data.kind == "chat" else "a table's 'window' counts tokens, and"
            raise ValueError(f"{needing} needs a tokenizer: set model.pretrained, such as hf://OWNER/NAME")
        defaults = self._tuning(self.data) if self.model.pretrained else self.model.defaults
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

    @model_validator(mode="after")
    def _sweep_suits_the_work(self) -> Self:
        if not (sweep := self.sweep):
            return self
        if odd := [key for key in sweep.space if key.startswith(VARIABLES) != bool(self.script)]:
            fix = "a script's sweep varies script.env.NAME" if self.script else "the job has no script"
            raise ValueError(f"sweep.space: {odd[0]} cannot vary, since {fix}")
        if sweep.minimize and sweep.maximize:
            raise ValueError("give sweep.minimize or sweep.maximize, not both")
        if (sweep.minimize or sweep.maximize) and not self.script:
            raise ValueError("a model's trials are ranked by their loss: remove sweep.minimize and sweep.maximize")
        return self

    def _tuning(self, data: Data) -> Recipe:
        self.train.require_jax("model.pretrained")
        # A type ends in its chips or its cores, and each needs a row of every micro-batch.
        defaults, cores = TUNING[ROLES[data.kind]], self.tpu.type.rpartition("-")[2]
        least = (int(cores) if cores.isdecimal() else 1) * self.train.accumulate
        return replace(defaults, batch_size=math.lcm(defaults.batch_size, least))

    @property
    def rented(self) -> Tpu:
        """What to rent, whichever section says so."""
        return self.machine.rented() if self.machine else self.tpu

    @property
    def engine(self) -> str:
        return self.train.engine or "tensorflow"

    @property
    def batch_size(self) -> int:
        return self.train.batch_size or 1

    @property
    def refits(self) -> bool:
        by_default = self.model is not None and self.model.recipe == "forecaster"
        return by_default if self.train.refit is None else self.train.refit

    @property
    def exposed_secrets(self) -> list[Problem]:
        """A warning for each variable that looks like a secret, and is not kept like one."""
        return [
            Problem(
                where=f"script.env.{name}",
                why="This looks like a secret, and the bucket stores script.env as plain text.",
                fix=f"Put it in Secret Manager, and write `secrets: {{{name}: SECRET}}`.",
            )
            for name in (self.script.env if self.script else ())
            if LIKE_A_SECRET.search(name)
        ]
