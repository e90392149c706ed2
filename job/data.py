"""The job file's `data` section."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from tpuline.job.base import Section

Kind = Literal["timeseries", "table", "text", "images", "tfrecords"]
Split = Literal["train", "validation", "test"]
ColumnType = Literal["float", "integer", "time", "category", "text", "image"]

MAX_SIDE = 4096
DEFAULT_WINDOW = {"timeseries": 8, "text": 64}

_ROW_KEYS = {"target", "features", "types", "encoding", "separator", "decimal", "date_order", "missing", "max_bad"}
KEYS: dict[Kind, set[str]] = {
    "timeseries": _ROW_KEYS | {"time", "window"},
    "table": _ROW_KEYS | {"key", "seed", "engine"},
    "text": {"window", "encoding"},
    "images": {"size", "channels", "max_bad", "seed", "engine"},
    "tfrecords": {"target", "features", "types", "size", "channels"},
}
"""What each kind takes, beside `kind`, `source` and `split`."""


class Splits(Section):
    validation: float = Field(default=0.1, ge=0, lt=1)
    """The share that chooses the best weights."""
    test: float = Field(default=0.1, ge=0, lt=1)
    """The share that scores the exported model."""

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing to train on: make their sum less than 1")
        return self


class Data(Section):
    kind: Kind
    """What the source holds."""
    source: str | dict[Split, str]
    """A file, folder, glob, gs:// or https:// address, relative to the job file. For tfrecords, one for each split."""
    time: str | None = None
    """The column that orders a time series. By default, the first that holds dates."""
    target: str | None = None
    """The column to predict. For a series, by default its only column of numbers."""
    features: list[str] | None = Field(None, min_length=1)
    """The columns to learn from. By default, every usable one."""
    window: PositiveInt | None = None
    """How many rows of a series (8), or characters of a text (64), the model sees at once."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width to which images are resized. By default, their usual size."""
    channels: Literal[1, 3] | None = None
    """1 for gray images, 3 for colour. By default, 1 only if they are gray."""
    split: Splits = Field(default_factory=Splits)
    """The shares held out from training."""
    key: list[str] | None = Field(None, min_length=1)
    """The columns whose hash chooses a table row's split. By default, all."""
    seed: int = Field(0, ge=0)
    """Fixes the shuffle. It never moves an example to another split."""
    types: dict[str, ColumnType] = {}
    """Types by column, in place of the inferred ones."""
    encoding: str = "utf-8"
    """The encoding of text files, such as cp1252 or utf-16."""
    separator: str | None = Field(None, pattern=r"^[\t !#-~]$")
    """The character between cells. By default, the one that the file shows."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for when the numbers fit both."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, for when the dates fit more than one."""
    missing: list[str] | None = None
    """What stands for a missing value, in place of the usual markers. An empty cell always does."""
    max_bad: float | None = Field(None, ge=0, le=1)
    """The share of bad rows or images past which conversion stops. By default 0.05, and three are always let by."""
    engine: Literal["local", "beam"] = "local"
    """Where to convert: on this machine's cores, or on Apache Beam (with a stack, Dataflow)."""

    @field_validator("source", mode="before")
    @classmethod
    def _addresses(cls, source: object) -> object:
        # Said here in one sentence, since pydantic would report each side of the union.
        by_split = isinstance(source, dict) and "train" in source and set(source) <= {"train", "validation", "test"}
        addresses = source.values() if isinstance(source, dict) and by_split else [source]
        if not all(isinstance(address, str | int) and address != "" for address in addresses):
            raise ValueError("give a path or an address or, for tfrecords, one each for train, validation and test")
        return source

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(f"there is no encoding '{encoding}': try utf-8, cp1252 or utf-16") from None
        return encoding

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True, exclude={"kind", "source", "split"})
        if foreign := sorted(set(given) - KEYS[self.kind]):
            kinds = " or ".join(kind for kind, keys in KEYS.items() if foreign[0] in keys)
            raise ValueError(f"'{foreign[0]}' is for kind {kinds}, not {self.kind}: remove it, or change the kind")
        if isinstance(self.source, dict) and self.kind != "tfrecords":
            raise ValueError("only tfrecords take a source for each split: give one source")
        if self.kind != "tfrecords" and "image" in self.types.values():
            raise ValueError("only tfrecords have columns of type image: for image files, use kind images")
        if self.kind != "timeseries" and self.target in (self.features or []):
            raise ValueError(f"the target '{self.target}' would give itself away: remove it from features")
        if self.size and max(self.size) > MAX_SIDE:
            raise ValueError(f"size is limited to {MAX_SIDE} pixels a side: lower it")
        self.window = self.window or DEFAULT_WINDOW.get(self.kind)
        return self

    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else list(self.source.values())

    def relocated(self, move: Callable[[str], str]) -> Self:
        """A copy with every source address rewritten."""
        if isinstance(self.source, str):
            return self.model_copy(update={"source": move(self.source)})
        return self.model_copy(update={"source": {split: move(source) for split, source in self.source.items()}})

    def anchored(self, folder: Path) -> Self:
        """A copy whose local paths are absolute."""
        return self.relocated(lambda source: source if "://" in source else str(folder / Path(source).expanduser()))
