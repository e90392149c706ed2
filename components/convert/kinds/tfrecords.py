"""TFRecords that the user already has. They stay where they are: each is verified once, and described."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from tpuline.components.convert.columns import describe
from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.examples import Features, compression, read_examples
from tpuline.components.convert.featurespec import Feature, Unusable
from tpuline.components.convert.pixels import usual_shape
from tpuline.components.convert.rows.batch import MAX_COLUMNS, MAX_LINE
from tpuline.components.convert.rows.files import named_columns
from tpuline.components.convert.shards import by_split
from tpuline.components.convert.skipped import Skipped
from tpuline.components.convert.sources import SourceFile
from tpuline.job.data import Data, Split
from tpuline.job.errors import BadInput, suggest
from tpuline.job.manifest import SPLITS, Manifest, Shard

NO_RECORDS = (".json", ".txt", ".md", ".csv", ".yaml", ".idx", ".index", ".pbtxt")
SPLIT_WORDS: dict[Split, set[str]] = {"test": {"test"}, "validation": {"validation", "valid", "val", "dev", "eval"}}
MAX_BATCH = 4096


@dataclass
class Census:
    data: Data
    features: dict[str, Feature] = field(default_factory=dict)
    examples: Counter[Split] = field(default_factory=lambda: Counter(dict.fromkeys(SPLITS, 0)))
    gaps: dict[str, str] = field(default_factory=dict)
    """Where each feature is first missing."""
    label_changes: int = 0

    def add(self, address: str, first: int, batch: list[Features], split: Split) -> None:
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
            if len(cells) < len(batch):
                self.gaps.setdefault(
                    name, f"{address}, record {min(set(range(first, first + len(batch))) - set(cells))}"
                )
            if cells and not feature.flaw:
                try:
                    feature.add(self.data, cells, split == "train")
                except Unusable as unusable:
                    feature.flaw = "{}, record {}: '{name}' {}".format(address, *unusable.args, name=name)
                    if name in named_columns(self.data):
                        raise BadInput(f"{feature.flaw}. Mend the records, or the job's data section.") from None
        if split == "train" and self.data.target:
            labels = [record.get(self.data.target) for record in batch]
            self.label_changes += sum(one != other for one, other in pairwise(labels))
        self.examples[split] += len(batch)


def convert(conversion: Conversion) -> Manifest:
    census = Census(conversion.data)
    shards: list[tuple[Split, Shard]] = []
    for split, file in _files(conversion):
        with file.on_disk() as path:
            count = 0
            for batch in _batches(path, file.address):
                census.add(file.address, count + 1, batch, split)
                count += len(batch)
                conversion.progress(f"verified {census.examples.total():,} records")
            address = file.address
            if path.is_relative_to(conversion.scratch):  # A download has no place of its own to be read in.
                address = f"{split}-{len(shards):05d}.tfrecord"
                conversion.bucket.upload(path, f"{conversion.folder}/{address}")
            shard = Shard(
                path=address, examples=count, bytes=file.size, crc32c=file.crc32c, compression=compression(path)
            )
        if count:
            shards.append((split, shard))
    if not census.examples["train"]:
        raise BadInput(f"{conversion.source} holds no training records. Name their files in data.source.train.")
    return conversion.manifest(
        Skipped(), **_describe(census, conversion.source), shards=by_split(shards), examples=census.examples
    )


def _files(conversion: Conversion) -> Iterator[tuple[Split, SourceFile]]:
    """With one source for all splits, each file's name says which it belongs to."""
    source, taken = conversion.data.source, dict[str, Split]()
    for given, address in source.items() if isinstance(source, dict) else [(None, source)]:
        for file in conversion.listings[address]:
            if not file.name.lower().endswith(NO_RECORDS):
                words = set(re.findall("[a-z]+", file.name.lower()))
                split = given or next((split for split, signs in SPLIT_WORDS.items() if signs & words), "train")
                if (other := taken.setdefault(file.address, split)) != split:
                    raise BadInput(f"{file.address} is in both {other} and {split}. Narrow the globs in data.source.")
                yield split, file


def _batches(path: Path, address: str) -> Iterator[list[Features]]:
    batch, total = [], 0
    for features, size in read_examples(path, address):
        batch.append(features)
        total += size
        if total > MAX_LINE or len(batch) == MAX_BATCH:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _describe(census: Census, source: str) -> dict[str, Any]:
    data, total = census.data.model_copy(deep=True), census.examples.total()
    for name, key in named_columns(data).items():
        if name not in census.features:
            raise BadInput(f"{source} has no feature '{name}' (data.{key}). {suggest(name, census.features)}")
    image = _image(census, source)
    if image:
        data.features = [image.name]
        if data.target and census.features[data.target].type == "integer":
            data.types.setdefault(data.target, "category")
    for name in filter(None, [data.target, image.name if image else None]):
        if name in census.gaps:
            raise BadInput(f"{census.gaps[name]}: '{name}' is missing, and every record needs it. Remove such records.")
    usable = {name: feature for name, feature in sorted(census.features.items()) if not feature.flaw}
    types = {name: feature.type for name, feature in usable.items()}
    fields = describe(data, source, types, {name: feature.statistics for name, feature in usable.items()}, total)
    for column in fields["columns"]:
        column.length, column.missing = usable[column.name].length, total - usable[column.name].present
    fields["notes"] += [f"{feature.flaw}, so it is left out." for feature in census.features.values() if feature.flaw]
    if fields["task"] == "classification" and census.label_changes * 100 < census.examples["train"]:
        fields["notes"].append("The records lie nearly in order of class, which harms training. Shuffle them.")
    return fields | {"image_shape": usual_shape(image.shapes, data) if image else None}


def _image(census: Census, source: str) -> Feature | None:
    """A model takes one image, or else numbers and categories."""
    chosen = [census.features[name] for name in census.data.features or census.features]
    images = [feature for feature in chosen if feature.type == "image"]
    if len(images) > 1 or (images and len(census.data.features or ()) > 1):
        raise BadInput(
            f"{source}: a model takes one image and nothing beside it. Set data.features to [{images[0].name}]."
        )
    if images and images[0].flaw:
        raise BadInput(f"{images[0].flaw}. Remove the record.")
    return images[0] if images else None
