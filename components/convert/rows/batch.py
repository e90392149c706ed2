"""Some consecutive rows of one file."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tpuline.components.convert.skipped import Skipped

MAX_LINE = 4 * 2**20
BLOCK = 4 * 2**20
"""About how much of a file becomes one batch."""
MAX_COLUMNS = 10_000


@dataclass
class Batch:
    file: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    """Where each row begins in the file."""
    skipped: Skipped = field(default_factory=Skipped)
    unit: str = "line"
    separator: str = ""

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
            self.lines = self.lines[chosen]


Block = Callable[[Mapping[str, pa.DataType]], Batch]
"""A batch that any core or machine can parse. It is told the types expected, and may use them to be quicker."""


def folded(name: str) -> str:
    """A column's name without what people vary: letter case, and spaces against underscores."""
    return " ".join(name.replace("_", " ").casefold().split())
