"""Some consecutive rows of one file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tpuline.components.convert.skipped import Skipped

MAX_LINE = 4 * 2**20
"""In bytes. It is also the size of the blocks in which files are read."""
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


def folded(name: str) -> str:
    """A column's name without what people vary: letter case, and spaces against underscores."""
    return " ".join(name.replace("_", " ").casefold().split())
