"""The job file's `model` and `train` sections, and the recipes' defaults."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, field_validator, model_validator

from tpuline.job.augment import Augment
from tpuline.job.base import Section
from tpuline.job.data import Named
from tpuline.job.errors import BadInput, suggest
from tpuline.job.pretrained import HUB_NAME

ClassWeight = Literal["balanced"] | dict[str, PositiveFloat]
SUITED_EPOCHS = (3, 15)
SUITED_STEPS = (500, 10_000)


@dataclass(frozen=True)
class Recipe:
    """What is known of a recipe without loading TensorFlow."""

    kinds: tuple[str, ...]
    batch_size: int
    epochs: int | None
    """None leaves the length to the data's size."""
    named: Named = False


RECIPES = {
    "simple_rnn": Recipe(("timeseries",), batch_size=16, epochs=50),
    "mlp": Recipe(("table", "timeseries", "tfrecords"), batch_size=32, epochs=50),
    "forecaster": Recipe(("timeseries",), batch_size=256, epochs=None, named=True),
    "tabular": Recipe(("table", "tfrecords"), batch_size=256, epochs=None, named="joined"),
    "char_lstm": Recipe(("text",), batch_size=64, epochs=10),
    "transformer": Recipe(("text",), batch_size=32, epochs=10),
    "cnn": Recipe(("images", "tfrecords"), batch_size=64, epochs=10),
    "dcgan": Recipe(("images", "tfrecords"), batch_size=64, epochs=10),
}
OWN_MODEL = Recipe((), batch_size=32, epochs=10)
TUNING = {
    "language": Recipe((), batch_size=4, epochs=3),
    "encoder": Recipe((), batch_size=32, epochs=2),
    "image": Recipe((), batch_size=16, epochs=10),
}
"""By a pretrained model's role."""


class Model(Section):
    recipe: str | None = None
    """A built-in model: `simple_rnn`, `forecaster`, `mlp`, `tabular`, `char_lstm`, `transformer`, `cnn` or `dcgan`."""
    build: str | None = None
    """Your own function, as `FILE.py:FUNCTION`. It returns a compiled Keras model."""
    pretrained: str | None = Field(None, min_length=1)
    """A model to fine-tune: `hf://OWNER/NAME`, `hf://OWNER/NAME@REVISION`, a local folder or a `gs://` folder."""
    lora: int | None = Field(None, ge=1, le=1024)
    """Train only low-rank adapters of this rank. By default, all weights train."""
    freeze: bool = False
    """Train only a pretrained model's new head, or a language model's last block."""
    inputs: Literal["named"] | None = None
    """With `named`, your own model takes a dict by column, with categories and ids as indices. By default, one
    tensor."""
    options: dict[str, JsonValue] = {}
    """Keyword arguments for the recipe, your function or the pretrained model."""
    requirements: str | None = None
    """A pip requirements file that lists what your model's code imports."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self.recipe = self.recipe and self.recipe.lower()
        if [self.recipe, self.build, self.pretrained].count(None) != 2:
            raise ValueError(
                "give either 'recipe: simple_rnn', 'build: model.py:build' or 'pretrained: hf://OWNER/NAME'"
            )
        if (self.lora or self.freeze) and not self.pretrained:
            raise ValueError(f"'{'lora' if self.lora else 'freeze'}' is for a pretrained model: name one, or remove it")
        if self.lora and self.freeze:
            raise ValueError("'lora' freezes the pretrained weights already: remove 'freeze', or 'lora'")
        if "://" in (source := self.pretrained or "") and not (
            source.startswith("gs://") or HUB_NAME.fullmatch(source)
        ):
            raise ValueError("write 'pretrained' as hf://OWNER/NAME, hf://OWNER/NAME@REVISION, gs://FOLDER or a path")
        if self.build is not None and not re.fullmatch(r".+\.py:\w+", self.build):
            raise ValueError(f"write 'build' as FILE.py:FUNCTION, such as model.py:build, not '{self.build}'")
        if self.recipe is not None and self.recipe not in RECIPES:
            raise ValueError(f"there is no recipe '{self.recipe}'. {suggest(self.recipe, RECIPES)}")
        if self.inputs and not self.build and not self.defaults.named:
            raise ValueError("'inputs' is for a model of your own: remove it, or use the recipe tabular")
        return self

    @property
    def named(self) -> Named:
        return self.defaults.named or bool(self.inputs)

    @property
    def defaults(self) -> Recipe:
        return RECIPES[self.recipe] if self.recipe else OWN_MODEL


class Train(Section):
    epochs: PositiveInt | None = None
    """How many passes to make over the training data. By default, the recipe's own number, or 10 for your own model."""
    steps: PositiveInt | None = None
    """How many batches to train on. If both are given, this wins over `epochs`."""
    batch_size: PositiveInt | None = None
    """How many examples a step takes, over all replicas together. By default, the recipe's own number, or 32 for your
    own model."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """The seed of the first weights, the order of examples and dropout."""
    learning_rate: PositiveFloat | None = None
    """The learning rate. By default, the model's own."""
    precision: Literal["float32", "bfloat16", "highest"] = "float32"
    """The type of the arithmetic. Weights stay in float32. A TPU multiplies matrices in full float32 only at
    `highest`."""
    engine: Literal["tensorflow", "jax"] | None = None
    """The framework that runs the training steps. By default, `tensorflow`, or `jax` where the job needs it."""
    shard: Literal["auto", "none", "weights"] | None = None
    """Whether JAX splits the weights and the optimizer's state over all devices. `auto` does so only if they would not
    fit otherwise. By default, `auto`."""
    accumulate: PositiveInt = 1
    """Split each batch into this many parts, to save memory. `batch_size` still counts the whole step."""
    remat: bool = False
    """On JAX, save memory by keeping only each layer's inputs and computing the layer again for its gradient."""
    checkpoint_steps: PositiveInt | None = None
    """Take a checkpoint after this many steps, instead of by time."""
    checkpoint_seconds: PositiveFloat = 300
    """How many seconds pass between checkpoints."""
    validate_every: PositiveInt | None = None
    """How many steps pass between validations. By default, one epoch."""
    early_stopping: PositiveInt | None = None
    """Stop after this many validations in a row with no better loss. By default, off."""
    augment: Augment | None = None
    """Random changes to training images."""
    class_weight: ClassWeight | None = None
    """With `balanced`, every class counts the same in the loss, however rare it is. You can also give weights by class,
    such as `{fraud: 10}`."""
    refit: bool | None = None
    """After training, also learn from a forecast's held-out rows, which are its newest. By default, `true` for the
    recipe `forecaster`."""
    start_from: Literal["current"] | PositiveInt | None = None
    """Begin with the weights, scaling and vocabularies of a stored version: `current`, or a version's number."""

    @field_validator("start_from", mode="before")
    @classmethod
    def _version(cls, wanted: object) -> object:
        if str(wanted).lower() != "current" and not re.fullmatch(r"0*[1-9][0-9]{0,8}", str(wanted)):
            raise ValueError("give 'current', or a version's number as `tpuline models` lists it")
        return wanted

    @field_validator("class_weight", mode="before")
    @classmethod
    def _class_weight(cls, wanted: object) -> object:
        # Said here in one sentence, since pydantic would report each side of the union.
        if isinstance(wanted, dict) and all(isinstance(each, int | float) and each > 0 for each in wanted.values()):
            return {str(name).lower() if isinstance(name, bool) else str(name): each for name, each in wanted.items()}
        if str(wanted).lower() != "balanced":
            raise ValueError("give 'balanced', or weights above 0 by class, such as {fraud: 10}")
        return "balanced"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        # `--set train.steps=100` must be able to shorten a job whose file gives epochs.
        if self.steps:
            self.epochs = None
        if self.shard and (self.shard, self.engine) != ("none", "tensorflow"):
            self.require_jax("train.shard")
        if self.remat:
            self.require_jax("train.remat")
        return self

    def require_jax(self, reason: str) -> None:
        if self.engine == "tensorflow":
            raise ValueError(f"{reason} needs the JAX engine: set train.engine to jax, or leave it out")
        self.engine = "jax"

    def length(self, steps_per_epoch: int) -> int:
        """With neither steps nor epochs, small data gets more passes and large data fewer."""
        if self.steps or self.epochs:
            return self.steps or steps_per_epoch * (self.epochs or 1)
        (few, many), (short, long) = SUITED_EPOCHS, SUITED_STEPS
        return max(short, few * steps_per_epoch, min(many * steps_per_epoch, long))


def check_batch(batch_size: int, replicas: int, where: str, accumulate: int = 1) -> None:
    if batch_size % (shares := replicas * accumulate):
        below, parts = batch_size - batch_size % shares, f" in {accumulate} parts" if accumulate > 1 else ""
        raise BadInput(
            f"train.batch_size: the {replicas} replicas of {where} cannot share a batch of {batch_size} evenly{parts}. "
            f"Use {f'{below} or ' if below else ''}{below + shares}."
        )
