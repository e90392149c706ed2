"""Infers what each feature of a user's own records holds, and takes its statistics."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.components.convert.columns import may_number_classes
from tpuline.components.convert.parallel import ordered_map
from tpuline.components.convert.pixels import BadImage, Shape, measured
from tpuline.components.convert.statistics import Statistics
from tpuline.job.data import ColumnType, Data

# The formats that TensorFlow decodes: JPEG, PNG, GIF and BMP.
IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}", re.DOTALL)
HOLDS: dict[str, tuple[ColumnType, ...]] = {
    "float_list": ("float",),
    "int64_list": ("integer", "time", "category"),
    "bytes_list": ("text", "category", "image"),
}


class Unusable(Exception):
    """A row of the batch, and what is wrong with its value."""


@dataclass
class Feature:
    name: str
    kind: str
    """The list that holds its values."""
    type: ColumnType
    length: int
    statistics: Statistics = field(default_factory=Statistics)
    present: int = 0
    shapes: Counter[Shape] = field(default_factory=Counter)
    flaw: str = ""
    """Where and why it cannot be given to a model."""

    @classmethod
    def like(cls, data: Data, name: str, kind: str, values: list[Any]) -> "Feature":
        """From the first record that has it. Whole numbers remain so, even where they stand for categories."""
        inferred = "image" if kind == "bytes_list" and IMAGE.match(values[0]) else HOLDS[kind][0]
        given = data.types.get(name, inferred)
        return cls(name, kind, "integer" if (kind, given) == ("int64_list", "category") else given, len(values))

    def add(self, data: Data, cells: dict[int, tuple[str, list[Any]]], training: bool) -> None:
        """`cells` holds this feature's list for each row of a batch that has one."""
        for row, (kind, values) in cells.items():
            if data.types.get(self.name, self.type) not in HOLDS[kind] or kind != self.kind:
                raise Unusable(row, f"is a {kind}, which does not fit type {data.types.get(self.name, self.type)}")
            if len(values) != self.length:
                raise Unusable(row, f"has {len(values)} values, where earlier records have {self.length}")
            if len(values) > 1 and (kind == "bytes_list" or self.name == data.target):
                raise Unusable(row, f"has {len(values)} values, and must have one")
        column = self._column(list(cells), [*chain.from_iterable(values for _, values in cells.values())])
        counted = may_number_classes(data, self.name)
        self.statistics.merge(Statistics.of(column, np.full(len(column), training), counted=counted))
        self.present += len(cells)

    def _column(self, rows: list[int], values: list[Any]) -> pa.Array:
        if self.kind == "int64_list":
            return pa.array(values, pa.int64())
        if self.kind == "float_list":
            floats = np.array(values)
            if not (finite := np.isfinite(floats)).all():
                raise Unusable(rows[finite.argmin() // self.length], "is not finite (leave a missing value out)")
            return pa.array(floats)
        if self.type == "image":
            self.shapes.update(ordered_map(_shape, zip(rows, values, strict=True)))
            return pa.array(values, pa.binary())
        try:
            return pa.array(values, pa.string()).dictionary_encode()
        except pa.ArrowInvalid:
            raise Unusable(rows[0], "holds bytes that are neither text nor an encoded image") from None


def _shape(numbered: tuple[int, bytes]) -> Shape:
    row, content = numbered
    if not IMAGE.match(content):
        raise Unusable(row, "is no JPEG, PNG, GIF or BMP image")
    try:
        return measured(content)
    except BadImage as reason:
        raise Unusable(row, f"cannot be used, as {reason}") from None
