"""The job file's `data` section."""

from collections.abc import Callable, Container
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from tpuline.job.base import Section
from tpuline.job.spelling import Spelling

Split = Literal["train", "validation", "test"]
ColumnType = Literal["float", "integer", "time", "category", "text", "image"]

MAX_SIDE = 4096
MAX_TIME_PARTS = 6
TOKEN_WINDOW = 512
MAX_HORIZON = 10_000


class DataKind(NamedTuple):
    unit: str
    """What its examples are counted in."""
    keys: set[str]
    """What it takes, beside `kind`, `source` and `split`."""
    window: int | None = None
    """The default."""


SPELLING_KEYS = {"encoding", "columns", "decimal", "date_order", "missing", "rename", "sheet"}
"""How files of rows spell things. They hold for what `predict` is given, too."""
_ROW_KEYS = SPELLING_KEYS | {"target", "features", "types", "separator", "max_bad", "exclude", "settled"}
_LABEL_KEYS = SPELLING_KEYS | {"target", "types", "separator"}
Named = bool | Literal["joined"]
"""Whether a model takes its columns by name, each as a tensor. `joined` ones lie side by side in one."""
KINDS = {
    "timeseries": DataKind("rows", _ROW_KEYS | {"time", "window", "series", "horizon", "known", "named"}, window=8),
    "table": DataKind("rows", _ROW_KEYS | {"key", "groups", "seed", "engine", "weight", "named", "window", "hashed"}),
    "text": DataKind("characters", {"window", "encoding"}, window=64),
    "chat": DataKind("conversations", {"window", "encoding", "max_bad", "seed"}, window=TOKEN_WINDOW),
    "images": DataKind("images", _LABEL_KEYS | {"labels", "size", "channels", "max_bad", "seed", "engine", "settled"}),
    "tfrecords": DataKind("records", {"target", "features", "types", "size", "channels", "named"}),
}
"""Each is converted by data/kinds/NAME.py, with `convert(Conversion) -> Manifest`."""

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[tuple(KINDS)]


class Splits(Section):
    validation: float = Field(default=0.1, ge=0)
    """The share of the data that is used to choose the best weights. A whole number counts rows of each series."""
    test: float = Field(default=0.1, ge=0)
    """The share of the data on which the exported model is scored. A whole number counts rows of each series."""

    # A schedule that still runs the first release refuses a manifest whose `split` has a key that it does not know.
    column: str | None = Field(default=None, exclude_if=lambda column: column is None)
    """The column that says `train`, `validation` or `test` for each row."""

    @property
    def shares(self) -> dict[Split, float]:
        return {"validation": self.validation, "test": self.test}

    def without(self, splits: Container[str]) -> Self:
        """With no share for these."""
        return self.model_copy(update={split: 0.0 for split in self.shares if split in splits})

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        sizes = self.validation, self.test
        if any(size > 1 and size % 1 for size in sizes):
            raise ValueError("give a share that is less than 1 or, for a series, a whole number of rows")
        if sum(size for size in sizes if size < 1) >= 1:
            raise ValueError("validation and test leave nothing to train on: make their sum less than 1")
        return self


class Data(Section):
    kind: Kind
    """What the source holds."""
    source: str | dict[Split, str]
    """A file, folder, glob, `gs://` address or `https://` address. Paths are relative to the job file. To make your own
    splits, give one each for `train`, `validation` and `test`."""
    columns: list[str] | None = Field(None, min_length=1)
    """The names of the columns, in order, for a file with no header row. By default, those of the header."""
    time: str | list[str] | None = None
    """The column that orders a time series, or several that make up its time, such as `[year, month, day]`. By default,
    the first column of dates, or one that stands for a time."""
    target: str | list[str] | None = None
    """The column to predict, or a list of them. A series with only one column of numbers needs none."""
    features: list[str] | None = Field(None, min_length=1)
    """The columns to learn from. By default, every usable column."""
    exclude: list[str] = []
    """Columns that are neither used nor stored. One that `key` names still decides the split."""
    rename: dict[str, str] = {}
    """Columns to read under another name in every file, as `{old: new}`."""
    series: list[str] | None = Field(None, min_length=1)
    """The column or columns that say which series a row belongs to. By default, all rows are one series."""
    horizon: int | None = Field(None, ge=1, le=MAX_HORIZON)
    """How many steps ahead to forecast. By default, 1."""
    known: list[str] | None = Field(None, min_length=1)
    """The features whose future values are known, such as a planned price."""
    window: PositiveInt | None = None
    """How much of a series or a text the model sees at once. For a pretrained model it counts tokens. By default,
    8 rows, 64 characters, or 512 tokens for a language model. Forecasts and text encoders choose it from the data."""
    labels: str | None = Field(None, min_length=1)
    """A table that labels images. It has the target, and a `file` column that is relative to `source`. By default, each
    folder is a class."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width to which images are resized. By default, their usual size."""
    channels: Literal[1, 3] | None = None
    """1 for gray images, and 3 for colour. By default, 1 if the images are gray."""
    split: Splits = Field(default_factory=Splits)
    """The shares held out from training."""
    key: list[str] | None = Field(None, min_length=1)
    """The columns whose hash decides the split of a table's row. By default, all columns."""
    groups: list[str] | None = Field(None, max_length=1)
    """A column that names groups of rows, such as patients. Some groups are kept whole for the test split, and scored
    apart. Give `[]` for none. By default, a column whose groups share their target, if there is one."""
    seed: int = Field(0, ge=0)
    """The seed of the shuffle. It never moves an example to another split."""
    types: dict[str, ColumnType] = {}
    """The type of each column that you name. The other columns' types are inferred."""
    encoding: str = "utf-8"
    """The encoding of text files, such as `cp1252` or `utf-16`."""
    separator: str | None = Field(None, pattern=r"^[\t !#-~]$")
    """The character between cells. By default, inferred."""
    sheet: str | None = None
    """The sheet of a workbook to read. By default, the only one that has the job's columns."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file whose numbers could be read with either. By default, inferred."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, for a file whose dates fit several. By default, inferred."""
    missing: list[str] | None = None
    """The texts that stand for a missing value. An empty cell always does. By default, the usual markers, such as
    `NA`."""
    max_bad: float | None = Field(None, ge=0, le=1)
    """The share of bad rows or images past which conversion stops. By default, 0.05, but up to three bad rows are
    always allowed."""
    engine: Literal["local", "beam"] = "local"
    """Where to convert: on the cores of one machine, or on Apache Beam. With a stack, Beam runs on Dataflow."""
    weight: str | None = None
    """The column that says how much each row of a table counts, in the loss and in the metrics."""
    named: SkipJsonSchema[Named] = False
    """Follows from the job's model: it takes columns by name, so ids are counted and numbers are ranked."""
    hashed: SkipJsonSchema[list[str] | None] = None
    """Follows from the model in service: with no `key`, the columns whose hash split its rows."""
    settled: SkipJsonSchema[dict[str, Spelling]] = {}
    """Follows from a model: by column, how to read what the files themselves leave open."""

    @field_validator("source", mode="before")
    @classmethod
    def _addresses(cls, source: object) -> object:
        # Said here in one sentence, since pydantic would report each side of the union.
        by_split = isinstance(source, dict) and "train" in source and set(source) <= {"train", "validation", "test"}
        addresses = source.values() if isinstance(source, dict) and by_split else [source]
        if not all(isinstance(address, str | int) and address != "" for address in addresses):
            raise ValueError("give a path or an address; or one for train, and others for validation and test")
        return source

    @field_validator("time", mode="before")
    @classmethod
    def _time_columns(cls, time: object) -> object:
        names = time if isinstance(time, list) else [time]
        if not 0 < len(names) <= MAX_TIME_PARTS or not all(isinstance(name, str | int | None) for name in names):
            raise ValueError(f"give a column, or a list of up to {MAX_TIME_PARTS} such as [year, month, day]")
        return names[0] if len(names) == 1 else names

    @field_validator("target", mode="before")
    @classmethod
    def _target_columns(cls, target: object) -> object:
        names = target if isinstance(target, list) else [target]
        if not names or not all(isinstance(name, str | int | float) for name in names):
            raise ValueError("give a column, or a list such as [price, sold]")
        return names[0] if len(names) == 1 else names

    @field_validator(
        "series", "known", "exclude", "groups", mode="before", json_schema_input_type=str | list[str] | None
    )
    @classmethod
    def _one_or_several(cls, names: object) -> object:
        return [names] if isinstance(names, str | int) else names

    @field_validator("columns", "time", "target", "series", "known")
    @classmethod
    def _distinct_names(cls, names: str | list[str] | None) -> str | list[str] | None:
        if isinstance(names, list) and len({name.strip() for name in names} - {""}) < len(names):
            raise ValueError("give each column a name of its own")
        return names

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
        given = self.model_dump(exclude_defaults=True, exclude={"kind", "source", "split", *(self.model_extra or ())})
        if foreign := sorted(set(given) - KINDS[self.kind].keys):
            kinds = " or ".join(name for name, kind in KINDS.items() if foreign[0] in kind.keys)
            raise ValueError(f"'{foreign[0]}' is for kind {kinds}, not {self.kind}: remove it, or change the kind")
        if self.kind == "images" and not self.labels and (of_labels := sorted(set(given) & _LABEL_KEYS)):
            raise ValueError(f"'{of_labels[0]}' is for kind table, or for images with a table of 'labels': remove it")
        self._check_roles()
        self._check_exclusions()
        if self.kind != "tfrecords" and "image" in self.types.values():
            raise ValueError("only tfrecords have columns of type image: for image files, use kind images")
        if self.kind == "tfrecords" and len(self.targets) > 1:
            raise ValueError("tfrecords take one target: name one, or give the rows as a table")
        if self.kind != "timeseries" and (given_away := set(self.targets) & set(self.features or ())):
            raise ValueError(f"the target '{min(given_away)}' would give itself away: remove it from features")
        if self.size and max(self.size) > MAX_SIDE:
            raise ValueError(f"size is limited to {MAX_SIDE} pixels a side: lower it")
        if self.kind != "timeseries" and max(self.split.validation, self.split.test) >= 1:
            raise ValueError("only a series is split by whole numbers of rows: give shares that are less than 1")
        if self.is_panel:
            self._check_panel()
        elif not self.window:
            self.window = KINDS[self.kind].window
            self.model_fields_set.discard("window")
        return self

    def _check_panel(self) -> None:
        roles = {"time": [self.time_column], "series": self.series, "target": self.targets, "known": self.known}
        for (one, names), (other, others) in combinations(roles.items(), 2):
            if both := set(names or ()) & set(others or ()):
                raise ValueError(f"'{both.pop()}' is named in both {one} and {other}: remove it from {other}")
        for split, rows in self.cut.shares.items():
            if 1 <= rows < (self.horizon or 1):
                raise ValueError(
                    f"a {split} split of {rows:.0f} rows holds no whole horizon: raise it to {self.horizon} or more"
                )

    @property
    def is_panel(self) -> bool:
        """Whether series are kept apart and on a calendar. Without these keys, the rows are one plain sequence."""
        return self.kind == "timeseries" and any((self.series, self.horizon, self.known, self.targets[1:]))

    def as_panel(self) -> Self:
        """With a horizon, if only of one step."""
        window = self.window if "window" in self.model_fields_set else None
        return self if self.is_panel else self.model_copy(update={"horizon": 1, "window": window})

    @property
    def targets(self) -> list[str]:
        return self.target if isinstance(self.target, list) else [self.target] if self.target else []

    @property
    def first_target(self) -> str | None:
        return next(iter(self.targets), None)

    @property
    def time_parts(self) -> list[str]:
        """The columns that are joined into one time, if `time` names several."""
        return self.time if isinstance(self.time, list) else []

    @property
    def time_column(self) -> str | None:
        return "_".join(self.time) if isinstance(self.time, list) else self.time

    @property
    def has_own_splits(self) -> bool:
        return isinstance(self.source, dict) or bool(self.split.column)

    @property
    def cut(self) -> Splits:
        """The shares that are cut from the training source: none for a split with a source of its own."""
        return self.split.without(self.source if isinstance(self.source, dict) else ())

    def _check_roles(self) -> None:
        has_columns = self.kind in ("table", "chat") or self.labels
        if (fold := self.split.column) and (not has_columns or isinstance(self.source, dict)):
            raise ValueError(
                "split.column is for a table, chats or labels with one source: remove it, or give each split a source"
            )
        if fold in (*self.targets, *(self.features or ())) or (fold and fold == self.weight):
            raise ValueError(f"'{fold}' names the splits, and can serve for nothing else: choose another column")
        if self.groups and (self.groups[0] in self.targets or self.key):
            raise ValueError("groups is for a column beside the target, in a table with no key: remove it")
        if self.weight in self.targets:
            raise ValueError(f"the target '{self.weight}' cannot be its own weight: copy it to another column")

    def _check_exclusions(self) -> None:
        needed = [*self.targets, *(self.features or ()), *(self.series or ()), *(self.known or ()), *self.time_parts]
        needed += filter(None, [self.time_column, self.weight, self.split.column, *(self.groups or ())])
        if both := {*needed, *self.types.keys() - (self.key or ())} & set(self.exclude):
            raise ValueError(f"'{min(both)}' is excluded, and another key names it: remove it from one of the two")

    def as_named_in(self, columns: Container[str]) -> Self:
        """Where `rename` leads away from a name among these, it is turned round, so that clients need not change."""
        back = {new: old for old, new in self.rename.items() if old in columns and new not in columns}
        if not back:
            return self

        def named(names: Any) -> Any:
            if isinstance(names, dict):
                return {named(name): value for name, value in names.items()}
            return [*map(named, names)] if isinstance(names, list) else back.get(names, names)

        keys = ("time", "target", "features", "series", "known", "key", "groups", "types", "weight", "exclude")
        rename = {old: named(new) for old, new in self.rename.items() if old != named(new)} | back
        split = self.split.model_copy(update={"column": named(self.split.column)})
        return self.model_copy(
            update={key: named(getattr(self, key)) for key in keys} | {"rename": rename, "split": split}
        )

    def sources(self) -> list[str]:
        examples = [self.source] if isinstance(self.source, str) else list(self.source.values())
        return [*examples, self.labels] if self.labels else examples

    def relocated(self, move: Callable[[str], str]) -> Self:
        """A copy with every source address rewritten."""
        source = self.source
        moved = move(source) if isinstance(source, str) else {split: move(each) for split, each in source.items()}
        return self.model_copy(update={"source": moved} | ({"labels": move(self.labels)} if self.labels else {}))

    def anchored(self, folder: Path) -> Self:
        """A copy whose local paths are absolute."""
        return self.relocated(lambda source: source if "://" in source else str(folder / Path(source).expanduser()))
