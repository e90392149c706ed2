"""What the train step and a node's agent tell each other, through the bucket."""

import re
from datetime import datetime
from typing import Literal

from pydantic import Field

from tpuline.job.base import Part, Stored

Phase = Literal["starting", "compiling", "training", "finished", "stopped", "failed"]
OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|out of memory|bad_alloc|MemoryError|available HBM", re.IGNORECASE)
"""In an error, or in a crash's last output."""


class Assignment(Stored):
    """The work for a node. The agent starts it once, and ends it when it is withdrawn or replaced."""

    id: str
    """Unique to one attempt."""
    run: str
    plan: str
    dataset: str | None = None
    request: Literal["stop", "stacks"] | None = None
    """stop: take a checkpoint and end. stacks: write every thread's stack to the log."""


class Progress(Part):
    phase: Phase = "starting"
    step: int = 0
    """For a script, its lines of output, counted on from those of the checkpoint that it began with."""
    signs_of_life: int = 0
    """Rises while a script writes or computes, so that a quiet one does not look hung."""
    steps: int | None = None
    trial: int | None = Field(default=None, exclude_if=lambda trial: trial is None)
    """In a sweep, whose steps count on from one trial to the next."""
    first_step: int | None = None
    """The step at which this attempt began."""
    checkpoint_step: int = 0
    """The newest checkpoint that is whole in the bucket."""
    loss: float | None = None
    engine: str = ""
    device: str = ""
    """What does the arithmetic: CPU, GPU or TPU."""
    replicas: int = 0
    compile_seconds: float = 0
    train_seconds: float = 0
    """In this attempt's loop, compilation excluded."""
    input_seconds: float = 0
    """The part of those in which the devices waited for data."""
    peak_bytes: int | None = None
    """The most memory that one of this host's devices has held. For a CPU, that of the process."""
    error: str | None = None
    retry: bool = False
    """The error is the node's, so that another node may do better."""
    warnings: list[str] = []

    @property
    def ended(self) -> bool:
        return self.phase in ("finished", "stopped", "failed")

    def failed(self, error: str, retry: bool = False) -> "Progress":
        return self.model_copy(update={"phase": "failed", "error": error, "retry": retry})


class Heartbeat(Stored):
    time: datetime
    assignment: str | None = None
    """The id of the work that `progress` describes; none while the node is idle."""
    progress: Progress = Field(default_factory=Progress)


class Curves(Stored):
    """The loss, as (step, value) points."""

    train: list[tuple[int, float]] = []
    validation: list[tuple[int, float]] = []
    best_step: int | None = None


class NodeScores(Stored):
    """A tuned language model's mean loss on the test split's tokens."""

    loss: float
    untuned: float
    first_rows: int
    first_loss: float
    """On so many rows alone. The export must give the same."""
