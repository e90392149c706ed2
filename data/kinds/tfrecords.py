"""TFRecords that the user already has. They stay where they are: each is verified once, and described."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpuline.data.columns import describe
from tpuline.data.conversion import Conversion, Skipped
from tpuline.data.features import Feature, FeatureScan
from tpuline.data.images.pixels import usual_shape
from tpuline.data.own_splits import SPLIT_WORDS, apart
from tpuline.data.pitfalls import leaks
from tpuline.data.rows.batch import MAX_LINE
from tpuline.data.rows.files import named_columns
from tpuline.data.sources import SourceFile
from tpuline.data.tfrecord.examples import Features, compression, read_examples
from tpuline.data.tfrecord.records import by_split
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS, Manifest, Shard
from tpuline.job.errors import BadInput, listed, suggest
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

NO_RECORDS = (".json", ".txt", ".md", ".csv", ".yaml", ".idx", ".index", ".pbtxt")
HELD_OUT_WORDS: dict[Split, set[str]] = {"test": {"test"}, "validation": SPLIT_WORDS["validation"]}
MAX_BATCH = 4096


def convert(conversion: Conversion) -> Manifest:
    scan, target = FeatureScan(conversion.data), conversion.data.first_target
    shards: list[tuple[Split, Shard]] = []
    unlabelled: dict[str, Split] = {}
    for file in sorted(apart(_files(conversion)), key=lambda file: SPLITS.index(file.split)):
        split = file.split
        with file.on_disk() as path:
            records = (features for features, _ in read_examples(path, file.address))
            if split != "train" and target in scan.features and file.size and not any(map(scan.labelled, records)):
                unlabelled[file.address] = split
                continue
            count = 0
            for batch in _batches(path, file.address):
                scan.add(file.address, count + 1, batch, split)
                count += len(batch)
                conversion.progress(f"verified {scan.examples.total():,} records")
            address, packing = file.address, compression(path) or ""
            if path.is_relative_to(conversion.scratch):  # A download has no place of its own to be read in.
                address = f"{split}-{len(shards):05d}.tfrecord"
                conversion.bucket.upload(path, f"{conversion.folder}/{address}")
            shard = Shard(path=address, examples=count, bytes=file.size, crc32c=file.crc32c, compression=packing)
        if count:
            shards.append((split, shard))
    if not scan.examples["train"]:
        raise BadInput(f"{conversion.source} holds no training records. Name their files in data.source.train.")
    fields, splits, examples = _describe(scan, conversion.source), by_split(shards), scan.examples
    if unlabelled:
        why = f"No record has a label in '{target}', so none is scored."
        if "test" in unlabelled.values() and not splits["test"] and splits["validation"]:
            # Records that chose the best weights would flatter the score, so they cannot serve twice.
            splits["test"], splits["validation"] = splits["validation"], []
            examples["test"], examples["validation"] = examples["validation"], 0
            why += " The validation records are the test split instead, and the last weights are kept."
        where = listed([*unlabelled], most=1)
        fix = "Name labelled files in data.source.test, and give the others to `tpuline predict`."
        fields["warnings"].append(Problem(where=where, why=why, fix=fix))
    return conversion.manifest(Skipped(), **fields, shards=splits, examples=examples)


def _files(conversion: Conversion) -> Iterator[SourceFile]:
    """With one source for all splits, each file's name says which it belongs to."""
    for file in conversion.files:
        if not file.name.lower().endswith(NO_RECORDS):
            words = set(() if conversion.data.has_own_splits else re.findall("[a-z]+", file.name.lower()))
            split = next((split for split, signs in HELD_OUT_WORDS.items() if signs & words), file.split)
            # A node fetches the bytes as they are stored, so packed ones count as GZIP records.
            yield replace(file, split=split, gzipped=False)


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


def _describe(scan: FeatureScan, source: str) -> dict[str, Any]:
    data, total = scan.data.model_copy(deep=True), scan.examples.total()
    for name, key in named_columns(data).items():
        if name not in scan.features:
            raise BadInput(f"{source} has no feature '{name}' (data.{key}). {suggest(name, scan.features)}")
    image = _image(scan, source)
    if image:
        data.features = [image.name]
        if data.first_target and scan.features[data.first_target].type == "integer":
            data.types.setdefault(data.first_target, "category")
    for name in filter(None, [data.first_target, image.name if image else None]):
        if name in scan.gaps:
            raise BadInput(f"{scan.gaps[name]}: '{name}' is missing, and training needs it. Remove such records.")
    usable = {name: feature for name, feature in sorted(scan.features.items()) if not feature.flaw}
    types = {name: feature.type for name, feature in usable.items()}
    flaws = [feature.flaw for feature in scan.features.values() if feature.flaw]
    if flaws and not usable.keys() - {data.first_target}:
        raise BadInput(f"{flaws[0]}, and no other feature is left. Write the records again.")
    fields = describe(data, source, types, {name: feature.statistics for name, feature in usable.items()}, total)
    for column in fields["columns"]:
        column.length, column.missing = usable[column.name].length, total - usable[column.name].present
        column.as_viewed = usable[column.name].as_viewed
        column.spelling = Spelling(decimal=".") if column.type in ("float", "integer") else Spelling()
    fix = "Write it again, or name the features to use in data.features."
    left_out = [Problem(where=source, why=f"{flaw}, so it is left out.", fix=fix) for flaw in flaws]
    fields["warnings"] += [] if scan.data.features else left_out
    if data.first_target:
        fields["warnings"] += [*_label_warnings(scan, fields["task"] == "classification"), *leaks(scan.samples, fields)]
    return fields | {"image_shape": usual_shape(image.shapes, data) if image else None}


def _label_warnings(scan: FeatureScan, classes: bool) -> Iterator[Problem]:
    target = scan.features[scan.data.first_target or ""]
    where, counts = f"feature '{target.name}'", target.statistics.counts or Counter[str]()
    if classes and scan.label_changes * 100 < scan.examples["train"]:
        why = "The records lie nearly in order of class, which harms training."
        yield Problem(where=where, why=why, fix="Shuffle them.")
    if classes and "-1" in counts and {"0", "1", "2"} <= counts.keys() and "-2" not in counts:
        why = f"-1 is taken for a class, since {counts['-1']:,} training records have it."
        yield Problem(where=where, why=why, fix="If it means no label, remove those records.")
    if not classes and scan.marked:
        why = f"-1 is scored as a number in {scan.marked:,} records, though no training record is negative."
        yield Problem(where=where, why=why, fix="If it means no label, leave the feature out of those records.")
    if missing := scan.examples.total() - target.present - (0 if classes else scan.marked):
        why = f"{missing:,} validation or test records have no label, so only the labelled ones are scored."
        yield Problem(where=where, why=why, fix="Label them, or give them to `tpuline predict`.")


def _image(scan: FeatureScan, source: str) -> Feature | None:
    """A model takes one image, or else numbers and categories."""
    chosen = [scan.features[name] for name in scan.data.features or scan.features]
    images = [feature for feature in chosen if feature.type == "image"]
    if len(images) > 1 or (images and len(scan.data.features or ()) > 1):
        raise BadInput(
            f"{source}: a model takes one image and nothing beside it. Set data.features to [{images[0].name}]."
        )
    if images and images[0].flaw:
        raise BadInput(f"{images[0].flaw}. Remove the record.")
    return images[0] if images else None
