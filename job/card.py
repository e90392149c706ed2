"""What lies beside a SavedModel to say what it takes and what it answers."""

from pathlib import Path

from tpuline.job.base import Stored
from tpuline.job.data import Data
from tpuline.job.errors import BadInput
from tpuline.job.manifest import Manifest

CARD = "tpuline.json"


class Card(Stored):
    manifest: Manifest
    """Of the data that trained the model, less its shards."""
    inputs: dict[str, str]
    """For each column, its name in the signature."""
    noise_shape: tuple[int, ...] | None = None
    """Set for a generator, which takes noise in place of columns."""
    data: Data | None = None
    """How the training files were read."""


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file() or not (folder / "saved_model.pb").is_file():
        raise BadInput(
            f"The model has no {CARD} beside a saved_model.pb. If a script made it, load it with TensorFlow."
        )
    return Card.model_validate_json((folder / CARD).read_bytes())
