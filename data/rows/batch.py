"""Some consecutive rows of one file, as cells: text, whole numbers or floats."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.data.conversion import Findings, Skipped

MAX_LINE = 4 * 2**20
BLOCK = 4 * 2**20
"""About how much of a file becomes one batch."""
MAX_COLUMNS = 10_000
MAX_BLANK_LINES = 100_000
THOUSANDS_OR_NOT = r"[1-9]\d{0,2}\.\d{3}"
"""A number that the two decimal marks read differently."""


@dataclass
class Batch:
    file: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    """Where each row begins in the file."""
    skipped: Skipped = field(default_factory=Skipped)
    unit: str = "line"
    separator: str = ""
    findings: Findings = field(default_factory=Findings)
    hashed: dict[str, pa.Array] = field(default_factory=dict)
    """For a column that is a special case, the values that choose a row's split."""
    partitions: list[str] = field(default_factory=list)
    """The columns that come from the names of the file's folders."""
    declared: set[str] = field(default_factory=set)
    """By their folded names, the columns that the file itself declares as text."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.lines[row]}"

    def places(self, chosen: np.ndarray, reason: str) -> Iterator[str]:
        return (f"{self.place(int(row))}: {reason}" for row in np.flatnonzero(chosen))

    def keep(self, chosen: np.ndarray) -> None:
        if not chosen.all():
            mask = pa.array(chosen)
            self.columns = {name: values.filter(mask) for name, values in self.columns.items()}
            self.hashed = {name: values.filter(mask) for name, values in self.hashed.items()}
            self.lines = self.lines[chosen]


Block = Callable[[Mapping[str, pa.DataType]], Batch]
"""A batch that any core or machine can parse. It is told the types expected, and may use them to be quicker."""


def folded(name: str) -> str:
    """A column's name without what people vary: letter case, how accents are composed, and underscores."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def distinct_names(header: Sequence[str]) -> list[str]:
    """A column with no name is `column 4`, by its place. A second `score` is `score 2`."""
    given = [" ".join(name.split()) for name in header]
    names, taken, repeats = dict[str, None](), set(given), Counter[str]()
    for place, own in enumerate(given, 1):
        name = first = own or f"column {place}"
        while name in names or (name != own and name in taken):
            repeats[first] += 1
            name = f"{first} {repeats[first] + 1}"
        names[name] = None
    return [*names]


def as_cells(table: pa.Table) -> dict[str, pa.Array]:
    """A nested field becomes a column named `outer.inner`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    columns = zip(distinct_names(table.column_names), table.columns, strict=True)
    return {name: _cells(values.combine_chunks()) for name, values in columns}


def unmistakable(number: float) -> str:
    """1.125 gets a fourth decimal, since it could else be read as 1125."""
    return (text := repr(number)) + "0" * bool(re.fullmatch(f"-?{THOUSANDS_OR_NOT}", text))


def as_text(values: list[object]) -> pa.Array:
    texts = (value if value is None or isinstance(value, str) else json.dumps(value, default=str) for value in values)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _cells(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        return pc.if_else(pc.is_nan(values), None, values)
    if pa.types.is_timestamp(values.type):
        zone, values = values.type.tz, values.cast(pa.timestamp("us"), safe=False)
        if zone:  # As RFC 9557 has it: the time in UTC, and then where it was taken.
            place = f"[{zone}]" if "/" in zone else ""
            return pc.binary_join_element_wise(values.cast(pa.string()), f"Z{place}", "")
    for kind in [pa.int64(), pa.string()] if pa.types.is_integer(values.type) else [pa.string()]:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(kind)
    return as_text(values.to_pylist())
