"""The job file's `data` section."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt

from tpuline.job.base import Section

Kind = Literal["timeseries", "table", "text", "images", "tfrecords"]


class Splits(Section):
    validation: float = Field(0.1, ge=0, lt=1)
    """The share that chooses the best weights."""
    test: float = Field(0.1, ge=0, lt=1)
    """The share that scores the exported model."""


class Data(Section):
    kind: Kind
    """What the source holds."""
    source: str
    """A file, folder, glob, gs:// or https:// address; a path is relative to the job file."""
    time: str | None = None
    """The column that orders a time series."""
    target: str | None = None
    """The column to predict."""
    features: list[str] | None = None
    """The columns to learn from. By default, every usable one."""
    window: PositiveInt | None = None
    """How many rows of a series, or characters of a text, the model sees at once."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width to which images are resized."""
    split: Splits = Field(default_factory=Splits)
    """The shares held out from training."""

    def anchored(self, folder: Path) -> Self:
        """A copy whose local paths are absolute."""
        if "://" in self.source:
            return self
        return self.model_copy(update={"source": str(folder / Path(self.source).expanduser())})
