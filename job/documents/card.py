"""What lies beside a SavedModel to say what it takes and what it answers."""

from pathlib import Path
from typing import Self

from pydantic import field_serializer, model_validator

from tpuline.job.base import Stored
from tpuline.job.data import Data
from tpuline.job.documents.damage import parse
from tpuline.job.documents.manifest import Manifest
from tpuline.job.errors import BadInput
from tpuline.job.pretrained import CONFIG
from tpuline.job.spelling import Spelling

CARD = "tpuline.json"
SAVED_MODEL = "saved_model.pb"
MODEL_FILES = (SAVED_MODEL, CONFIG)
"""A version has one of them."""
HELD_OUT = "held-out"
"""In the folder of a model that has learned from its test split: the same model, as it was before that."""


class Card(Stored):
    manifest: Manifest
    """Of the data that trained the model, less its shards and the values of unused columns."""
    inputs: dict[str, str]
    """For each column, its name in the signature."""
    noise_shape: tuple[int, ...] | None = None
    """Set for a generator, which takes noise in place of columns."""
    data: Data | None = None
    """How the training files were read."""

    @model_validator(mode="after")
    def _with_spellings(self) -> Self:
        """Before the third revision of the readers, a version kept only what its job said of them."""
        if (data := self.data) and self.manifest.revision < 3:
            given = Spelling(decimal=data.decimal or "", date_order=data.date_order or "", missing=data.missing)
            columns = [column.model_copy(update={"spelling": given}) for column in self.manifest.columns]
            self.manifest = self.manifest.model_copy(update={"columns": columns})
        return self

    @field_serializer("data")
    def _as_set(self, data: Data | None) -> object:
        """A schedule that still runs the first release refuses a key that it does not know, even at its default."""
        return data and data.as_set()


def card_of(
    manifest: Manifest, inputs: dict[str, str], data: Data | None, noise_shape: tuple[int, ...] | None = None
) -> Card:
    # An address may hold a token, and a model is passed around.
    shown = manifest.without_unused_values().model_copy(update={"shards": {}, "skipped_notes": []})
    data = data and data.as_named_in({column.name for column in manifest.columns}).relocated(lambda _: "-")
    return Card(manifest=shown, inputs=inputs, noise_shape=noise_shape, data=data)


def to_score(folder: Path) -> Path:
    """The model that scores and the gate go by, which has not seen its test split."""
    return folder / HELD_OUT if (folder / HELD_OUT).is_dir() else folder


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file() or not any((folder / name).is_file() for name in MODEL_FILES):
        raise BadInput(f"The model has no {CARD} beside a {SAVED_MODEL}. Use a version that a `model` job made.")
    return parse((folder / CARD).read_bytes(), Card, f"The model's {CARD}")
