"""A converted dataset's description. It is written last, so a dataset without one does not exist."""

import re
from collections.abc import Iterable
from operator import not_
from typing import Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from tpuline.job.base import Part, Stored
from tpuline.job.data import ColumnType, Kind, Named, Split, Splits
from tpuline.job.documents.panel import Panel
from tpuline.job.documents.parent import Parent
from tpuline.job.pretrained import Snapshot
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

REVISION = 4
"""Of the readers. Raise it when the same input would give other records, so that older datasets are not reused."""
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Task = Literal["regression", "classification", "language", "next_token", "unlabelled"]
Compression = Literal["", "GZIP", "ZLIB"]
Shape = tuple[int, int, int]
"""An image's height, width and channels."""
JPEG_QUALITY = 95
"""Of a JPEG that conversion resized."""
TEXT_RUN = 1024
"""The characters in each record of a text. Only a split's last record has fewer."""
ONE_HOT_CATEGORIES = 100
"""How many of a feature's commonest values a model tells apart."""
SpecialCase = Literal[
    "", "codes", "declared", "currencies", "NA", "infinities", "vector", "serials", "unix", "digits", "periods", "dates"
]
REST = ":rest"
"""After a column's name: the feature that holds what 32 bits leave of its numbers."""
EXAMPLE = re.compile(r"(?:(?<=like )|(?<=such as ))'.*'")
CELL = re.compile(r"""(.*? \d+): ['"].*['"]( in '(.*)' is not .*)""")
ROW = re.compile(r"""(?<=\d: )['"].*['"](?= is not a JSON object| does not have the header's)""")
"""How a warning and the note of a skipped row quote a value, or the row's start."""


class Column(Part):
    """One feature of the records. Statistics come from training rows only; a missing value has no list."""

    name: str
    type: ColumnType
    """float: a float_list. integer, and time (Unix seconds): an int64_list. The rest: a bytes_list."""
    missing: int = 0
    """Counted over all splits."""
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    recent: float | None = None
    """For a series' numbers: the median of the newest 14, whatever their split."""
    vocabulary: list[str] = []
    """A category's values, or a text's characters."""
    counts: list[int] = []
    """How often each entry of the vocabulary occurs."""
    one_hot: list[str] = Field(default=[], exclude_if=not_)
    """After a warm start, the values that have an input of their own, in order. Else the counts choose them."""
    added: int = Field(default=0, exclude_if=not_)
    """How many entries warm starts have added to the end of the vocabulary, since the first ancestor."""
    length: int = 1
    """Values in each record. More than one for a vector."""
    numbered: bool = False
    """A category that the records hold as an int64_list. The vocabulary spells those numbers."""
    prose: bool = False
    """Its values are phrases. As a feature of type text, it is read as words."""
    knots: list[float] = []
    """For named inputs: a number's distinct values, or evenly spaced quantiles of them, from `min` to `max`."""
    special: SpecialCase | str = ""
    """Set where the cells were not taken at face value. A later release may know more cases."""
    spelling: Spelling = Field(default_factory=Spelling, exclude_if=not_)
    precise: bool = Field(default=False, exclude_if=not_)
    """Its floats are the sum of its own feature and the one with REST after its name."""
    as_viewed: bool = Field(default=False, exclude_if=not_)
    """Some of its images, in a user's own records, must be turned upright or laid on white."""

    @property
    def is_flag(self) -> bool:
        return self.type == "integer" and 0 <= (self.min or 0) <= (self.max or 0) <= 1


class Shard(Part):
    path: str
    """Relative to the dataset's folder; or, for records read in place, an absolute path or gs:// address."""
    examples: int
    """The number of records."""
    bytes: int
    crc32c: int
    compression: Compression = ""

    @property
    def in_place(self) -> bool:
        return self.path.startswith(("/", "gs://"))


class Manifest(Stored):
    digest: str
    """Names the source's content together with the options."""
    revision: int = 1
    """Of the readers that made it."""
    kind: Kind
    task: Task
    columns: list[Column]
    features: list[str]
    target: str | None = None
    """The first of several. `targets` has them all."""
    further_targets: list[str] = []
    time: str | None = None
    window: int | None = None
    panel: Panel | None = None
    image_shape: Shape | None = None
    pretrained: Snapshot | None = None
    """The model that it was made for."""
    tokens: int | None = None
    """How many of that model's tokens an example has. A language model's records are such rows already."""
    text_lengths: list[int] = Field(default=[], exclude_if=not_)
    """For an encoder: how many of some training texts have each number of tokens, from 1 on."""
    split: Splits
    split_key: list[str] = []
    """The columns whose hash chose each row's split. The lowest hashes are the test split."""
    repeated_rows: int = Field(default=0, exclude_if=not_)
    """Those whose `data.key` an earlier row has."""
    groups: str | None = Field(default=None, exclude_if=not_)
    """A column whose values repeat across the splits, and carry the target."""
    groups_held_out: bool = Field(default=False, exclude_if=not_)
    """Whether the test split also has all the rows of some of them."""
    weight: str | None = None
    named: Named = False
    """The model takes its columns by name. A feature's vocabulary then leaves out the rare values."""
    parent: Parent | None = Field(default=None, exclude_if=not_)
    """Set in a run's own copy, whose columns have that version's scaling and vocabularies."""
    test_start: int | None = None
    """Where an ordered test split begins: a series' time (else its row), or a text's character."""
    shards: dict[Split, list[Shard]]
    """In order, for series and text."""
    examples: dict[Split, int]
    """Rows, images or characters."""
    skipped: int = 0
    skipped_notes: list[str] = []
    """The first of the skipped inputs, each with its place and the reason."""
    notes: list[str] = []
    """What else a person should know, such as gaps in a series."""
    warnings: list[Problem] = []
    """What may make the result wrong, and what to do about it."""

    @model_validator(mode="after")
    def _names_its_own_columns(self, info: ValidationInfo) -> Self:
        named = {*self.features, *filter(None, [self.target])}
        if info.mode == "json" and (unknown := named - {column.name for column in self.columns}):
            raise ValueError(f"it has no column {min(unknown)!r}")
        return self

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    def columns_named(self, names: Iterable[str]) -> list[Column]:
        """In one pass, however wide the table."""
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in names]

    @property
    def image_levels(self) -> tuple[float, float] | None:
        return next((column.spelling.levels for column in self.columns if column.type == "image"), None)

    @property
    def of_characters(self) -> bool:
        return self.task == "language"

    @property
    def for_encoder(self) -> bool:
        """Its texts become tokens as they are read."""
        return bool(self.tokens) and self.task != "next_token"

    @property
    def targets(self) -> list[str]:
        return [self.target, *self.further_targets] if self.target else []

    @property
    def used(self) -> list[str]:
        """The columns that a model learns from, each once."""
        series = self.panel.series if self.panel else []
        return list(dict.fromkeys(filter(None, [*self.targets, *self.features, *series, self.time, self.weight])))

    def without_unused_values(self) -> Self:
        """What may leave the dataset: a column that no model is given may well be one of people's addresses."""
        used = set(self.used)
        unused = {column.name for column in self.columns} - used
        bare = {"name", "type", "missing", "length", "numbered"}
        columns = [each if each.name in used else Column(**each.model_dump(include=bare)) for each in self.columns]
        places = {f"column '{name}'" for name in unused}
        warnings = [
            each.model_copy(update={"why": EXAMPLE.sub("'...'", each.why)}) if each.where in places else each
            for each in self.warnings
        ]
        notes = [
            f"{found[1]}: a value{found[2]}" if (found := CELL.fullmatch(note)) and found[3] in unused else note
            for note in (ROW.sub("it", note) for note in self.skipped_notes)
        ]
        return self.model_copy(update={"columns": columns, "warnings": warnings, "skipped_notes": notes})
