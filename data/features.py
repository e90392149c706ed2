"""Infers what each feature of a user's own records holds, and takes its statistics."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, filterfalse, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.data.columns import measure
from tpuline.data.images.pixels import BadImage, measured, needs_viewing
from tpuline.data.parallel import ordered_map
from tpuline.data.pitfalls import SAMPLE_ROWS, sample_of
from tpuline.data.rows.batch import MAX_COLUMNS
from tpuline.data.rows.files import named_columns
from tpuline.data.statistics import Statistics
from tpuline.data.tfrecord.examples import FEATURE_LIST, TENSOR, Features
from tpuline.job.data import ColumnType, Data, Split
from tpuline.job.documents.manifest import SPLITS, Shape
from tpuline.job.errors import BadInput

# The formats that TensorFlow decodes: JPEG, PNG, GIF and BMP.
IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}", re.DOTALL)
HOLDS: dict[str, tuple[ColumnType, ...]] = {
    "float_list": ("float",),
    "int64_list": ("integer", "time", "category"),
    "bytes_list": ("text", "category", "image"),
    FEATURE_LIST: ("text",),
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
    as_viewed: bool = False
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
            if kind == FEATURE_LIST:
                raise Unusable(row, "is a feature list of a tf.train.SequenceExample, which is not supported")
            if kind == "bytes_list" and TENSOR.match(values[0]):
                raise Unusable(row, "is a serialized tensor, and only a float_list or an int64_list can hold numbers")
            if data.types.get(self.name, self.type) not in HOLDS[kind] or kind != self.kind:
                raise Unusable(row, f"is a {kind}, which does not fit type {data.types.get(self.name, self.type)}")
            if len(values) != self.length:
                raise Unusable(row, f"has {len(values)} values, where earlier records have {self.length}")
            if len(values) > 1 and (kind == "bytes_list" or self.name == data.first_target):
                raise Unusable(row, f"has {len(values)} values, and must have one")
        column = self._column(list(cells), [*chain.from_iterable(values for _, values in cells.values())])
        self.statistics.merge(measure(data, self.name, column, np.full(len(column), training)))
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
            self.as_viewed = self.as_viewed or any(map(needs_viewing, values))
            return pa.array(values, pa.binary())
        try:
            return pa.array(values, pa.string()).dictionary_encode()
        except pa.ArrowInvalid:
            raise Unusable(rows[0], "holds bytes that are neither text nor an encoded image") from None


@dataclass
class FeatureScan:
    """The features of all the records that were read so far."""

    data: Data
    features: dict[str, Feature] = field(default_factory=dict)
    examples: Counter[Split] = field(default_factory=lambda: Counter(dict.fromkeys(SPLITS, 0)))
    gaps: dict[str, str] = field(default_factory=dict)
    """Where each feature is first missing. Only training records need the target."""
    label_changes: int = 0
    samples: list[dict[str, np.ndarray]] = field(default_factory=list)
    """Of the first training records, to see whether a feature gives the target away."""
    marked: int = 0
    """The records in which -1 stands for no label."""

    def labelled(self, record: Features) -> bool:
        """Asked once the training records are in: -1 means no label unless those have it, or other negative ones."""
        target = self.features[self.data.first_target or ""]
        label = record.get(target.name, ("", [b""]))[1][0]
        if label in (-1, b"-1"):
            return target.statistics.min < 0 or "-1" in (target.statistics.counts or ())
        return label != b"" and not (isinstance(label, float) and math.isnan(label))

    def add(self, address: str, first: int, batch: list[Features], split: Split) -> None:
        if split != "train" and self.data.first_target in self.features:
            for record in filterfalse(self.labelled, batch):
                self.marked += record.pop(self.data.first_target, ("", []))[1] == [-1]
        for name in dict.fromkeys(name for record in batch for name in sorted(record)):
            if name not in self.features:
                example = next(record[name] for record in batch if name in record)
                self.features[name] = Feature.like(self.data, name, *example)
                if self.examples.total():
                    self.gaps[name] = f"{address}, before record {first}, or an earlier file"
            if len(self.features) > MAX_COLUMNS:
                raise BadInput(f"{address} has over {MAX_COLUMNS:,} features, which is the limit. Keep fewer.")
        for name, feature in self.features.items():
            cells = {first + row: record[name] for row, record in enumerate(batch) if name in record}
            if len(cells) < len(batch) and (split == "train" or name != self.data.first_target):
                self.gaps.setdefault(
                    name, f"{address}, record {min(set(range(first, first + len(batch))) - set(cells))}"
                )
            if cells and not feature.flaw:
                try:
                    feature.add(self.data, cells, split == "train")
                except Unusable as unusable:
                    feature.flaw = "{}, record {}: '{name}' {}".format(address, *unusable.args, name=name)
                    if feature.kind == FEATURE_LIST and not self.data.features:
                        raise BadInput(
                            f"{feature.flaw}. Write each sequence as one list of fixed length in a tf.train.Example "
                            "or, to train on the context alone, name its features in data.features."
                        ) from None
                    if name in named_columns(self.data):
                        raise BadInput(f"{feature.flaw}. Fix the records, or the job's data section.") from None
        if split == "train" and self.data.first_target:
            labels = [record.get(self.data.first_target) for record in batch]
            self.label_changes += sum(one != other for one, other in pairwise(labels))
            if sum(len(sample[self.data.first_target]) for sample in self.samples) < SAMPLE_ROWS:
                self._sample(batch)
        self.examples[split] += len(batch)

    def _sample(self, batch: list[Features]) -> None:
        columns = {}
        for name, feature in self.features.items():
            if not feature.flaw and feature.length == 1 and feature.type != "image":
                values = pa.array([record[name][1][0] if name in record else None for record in batch])
                columns[name] = values.dictionary_encode() if pa.types.is_binary(values.type) else values
        if self.data.first_target in columns and not columns[self.data.first_target].null_count:
            self.samples.append(sample_of(columns))


def _shape(numbered: tuple[int, bytes]) -> Shape:
    row, content = numbered
    if not IMAGE.match(content):
        raise Unusable(row, "is not a JPEG, PNG, GIF or BMP image")
    try:
        return measured(content)
    except BadImage as reason:
        raise Unusable(row, f"cannot be used, as {reason}") from None
