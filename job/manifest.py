"""A converted dataset's description. It is written last, so a dataset without one does not exist."""

from typing import Literal

from tpuline.job.base import Part, Stored
from tpuline.job.data import ColumnType, Kind, Split, Splits

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Task = Literal["regression", "classification", "language", "unlabelled"]
TEXT_RUN = 1024
"""The characters in each record of a text. Only a split's last record has fewer."""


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
    length: int = 1
    """Values in each record. Only records read in place have more than one."""
    numbered: bool = False
    """A category that the records hold as an int64_list. The vocabulary spells those numbers."""


class Shard(Part):
    path: str
    """Relative to the dataset's folder; or, for records read in place, an absolute path or gs:// address."""
    examples: int
    """The number of records."""
    bytes: int
    crc32c: int
    compression: Literal["", "GZIP"] = ""

    @property
    def in_place(self) -> bool:
        return self.path.startswith(("/", "gs://"))


class Manifest(Stored):
    digest: str
    """Names the source's content together with the options."""
    kind: Kind
    task: Task
    columns: list[Column]
    features: list[str]
    target: str | None = None
    time: str | None = None
    window: int | None = None
    image_shape: tuple[int, int, int] | None = None
    split: Splits
    split_key: list[str] = []
    """The columns whose hash chose each row's split. The lowest hashes are the test split."""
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

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)
