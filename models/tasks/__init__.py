"""What a model learns to answer. A task is one file here, and one line in TASKS."""

from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.job.documents.card import read_card
from tpuline.job.documents.manifest import Manifest
from tpuline.models.spec import Spec
from tpuline.models.tasks.base import Task
from tpuline.models.tasks.classification import Classification
from tpuline.models.tasks.forecast import Forecast
from tpuline.models.tasks.generation import Generation, noise_shape
from tpuline.models.tasks.horizon import Horizon
from tpuline.models.tasks.next_character import NextCharacter
from tpuline.models.tasks.next_token import NextToken
from tpuline.models.tasks.reconstruction import Reconstruction
from tpuline.models.tasks.regression import Regression
from tpuline.models.tasks.several_targets import SeveralTargets

if TYPE_CHECKING:
    import keras

TASKS: tuple[type[Task], ...] = (
    Generation,
    Horizon,
    Forecast,
    SeveralTargets,
    Regression,
    Classification,
    NextCharacter,
    NextToken,
    Reconstruction,
)
"""The first that fits is the one."""


def task_of(manifest: Manifest, noise_shape: tuple[int, ...] | None = None) -> Task:
    """The data's task or, given the noise that an exported model takes, that model's."""
    return next(task for task in (kind(manifest, noise_shape) for kind in TASKS) if task.fits())


def task_of_model(manifest: Manifest, model: "keras.Model") -> Task:
    return task_of(manifest, noise_shape(model))


def read_spec(version: str | Path) -> Spec:
    """What `build` was given when it made the model in a version's folder."""
    return task_of(read_card(Path(version)).manifest).spec
