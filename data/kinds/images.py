"""Images in class folders, with a table of labels or in IDX files: decoded, resized, split by a hash, and shuffled."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from tpuline.data import runners
from tpuline.data.categories import as_joined, joined_spellings
from tpuline.data.columns import describe
from tpuline.data.conversion import Conversion
from tpuline.data.images import idx
from tpuline.data.images.batch import SourceImage, Treatment, prepare_batch
from tpuline.data.images.folders import arranged, named_as_image
from tpuline.data.images.labels import LABEL, Labels, Row, read_labels
from tpuline.data.images.pixels import (
    BadImage,
    Levels,
    levels_for,
    measured,
    usual_shape,
)
from tpuline.data.images.twins import Twins
from tpuline.data.own_splits import apart, untrained_classes
from tpuline.data.shuffle import BatchSource, Shuffled, Tally
from tpuline.data.sources import SourceFile
from tpuline.job.data import ColumnType
from tpuline.job.documents.manifest import Manifest, Shape
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem
from tpuline.job.spelling import Spelling

SAMPLE = 32
FLAT = 2 / 255
BATCHES = 64
"""Enough to keep every core busy to the end."""
MIN_BATCH, MAX_BATCH = 16, 512
BATCH_BYTES = 64 * 2**20


def convert(conversion: Conversion) -> Manifest:
    data, files, pictures = conversion.data, apart(conversion.files), []
    labels = Labels({LABEL: "category"}, {LABEL: pa.dictionary(pa.int32(), pa.string())})
    if pairs := [] if data.labels else idx.find_pairs(files):
        labelled = any(labels for _, labels in pairs)
        sample = list(islice(idx.read_images(*pairs[0]), 1))
    else:
        labels = _table_of_labels(conversion, files) if data.labels else labels
        pictures = [_picture(*row) for row in (labels.rows.items() if data.labels else _by_folder(conversion, labels))]
        named = [each for each in pictures if named_as_image(each.name)]
        labelled = any(each.labels for each in named or pictures)
        sample = [*pictures[:: len(pictures) // SAMPLE + 1], *named[:1]]
    shape = usual_shape(Counter(() if data.size and data.channels else _shapes(sample)), data)
    targets = labels.arrow_types if labelled else {}
    given = {each.split for each in pictures if each.labels or not labelled}
    cut = data.cut.without(given)
    data = data.model_copy(update={"features": ["image"], "target": list(targets)})

    def run(treatment: Treatment) -> Shuffled:
        share = MAX_BATCH if pairs else max(MIN_BATCH, len(pictures) // BATCHES)
        step = min(share, MAX_BATCH, BATCH_BYTES // math.prod(treatment.shape))
        prepare = partial(prepare_batch, data, cut, treatment, targets, labels.precise)
        if pairs:
            return runners.run(conversion, BatchSource(pairs, partial(idx.read_batches, step), prepare, data.seed))
        batches = [pictures[start : start + step] for start in range(0, len(pictures), step)]
        return runners.run(conversion, BatchSource(batches, _as_one, prepare, data.seed))

    shuffled = run(treatment := Treatment(shape, data.settled.get("image", Spelling()).levels))
    if (mended := _mended(treatment, shuffled.tally)) != treatment:
        shuffled = run(treatment := mended)
    if twins := Twins.among(np.concatenate(shuffled.tally.pictures)):
        before, shuffled = shuffled.tally.examples.total(), run(replace(treatment, twins=twins))
        if twins.disputed and 2 * shuffled.tally.examples.total() < before:
            raise BadInput(f"{conversion.source}: {shuffled.tally.skipped.notes[0]}, as are most. Keep each in one.")
    tally = shuffled.tally
    count = tally.examples.total()
    tally.skipped.check(count + tally.skipped.bad, data.max_bad, "images")
    tally.skipped.merge(labels.skipped)
    conversion.require_training(tally.examples, tally.skipped)
    types: dict[str, ColumnType] = {"image": "image", **{name: labels.types[name] for name in targets}}
    if labelled and not data.labels and len(tally.statistics[LABEL].counts or ()) == 1:  # One folder is no class.
        data.target = None
    fields = describe(data, conversion.source, types, tally.statistics, count)
    fields["warnings"] += [*labels.warnings, *twins.warnings]
    for column in fields["columns"]:
        column.spelling, column.precise = labels.spellings.get(column.name, Spelling()), column.name in labels.precise
    fields["columns"][0].spelling = Spelling(levels=treatment.levels)
    if levels := treatment.levels:
        fields["notes"].append(
            f"In images of floats or signed numbers, {levels[0]:g} is black and {levels[1]:g} white."
        )
    if given - {"train"} and not data.has_own_splits:
        fields["notes"].append("The folders name the splits.")
        fields["warnings"] += untrained_classes(conversion.source, fields["columns"][-1])
    return conversion.manifest(
        tally.skipped,
        **fields,
        image_shape=treatment.shape,
        split_key=["image"],
        shards=shuffled.write(),
        examples=tally.examples,
    )


def _mended(treatment: Treatment, tally: Tally) -> Treatment:
    """The sample may have been all gray, where the rest is not. And one scale must hold for all."""
    shape = (*treatment.shape[:2], 3) if tally.findings.doubted else treatment.shape
    return Treatment(shape, treatment.levels or (_one_scale(tally.spans) if tally.spans else None))


def _one_scale(spans: list[tuple[float, float, str]]) -> Levels:
    lows, highs, names = (np.array(each) for each in zip(*spans, strict=True))
    low, high = levels_for(float(lows.min()), float(highs.max()))
    if 0 < np.median(highs - lows) < FLAT * (high - low):
        odd = np.maximum(highs - np.median(highs), np.median(lows) - lows).argmax()
        raise BadInput(
            f"{names[odd]} holds numbers from {lows[odd]:g} to {highs[odd]:g}. On one scale with that, most images "
            "would lose all their detail. Remove it, or clip the images to one range."
        )
    return low, high


def _table_of_labels(conversion: Conversion, files: list[SourceFile]) -> Labels:
    labels = read_labels(conversion, files)
    found = {file.address for file in labels.rows}
    if others := [file.name for file in files if file.address not in found and named_as_image(file.name)]:
        why = f"It gives no label to {len(others):,} of the images, such as {others[0]}, so they are left out."
        labels.warnings.append(Problem(where="data.labels", why=why, fix="To use them, give each one row."))
    conversion.require_training(Counter(file.split for file in labels.rows), labels.skipped)
    return labels


def _by_folder(conversion: Conversion, labels: Labels) -> Iterator[tuple[SourceFile, Row]]:
    """Folders whose names differ only in spelling are one class."""
    placed = arranged(conversion.files_by_split, conversion.source)
    counts = Counter(folder for _, folder in placed if folder and len(folder) > 1)  # Else, an alphabet.
    if usual := joined_spellings(counts, conversion.data.settled.get(LABEL, Spelling()).values):
        labels.spellings[LABEL] = Spelling(values=usual)
        why = f"Folders that spell a class in several ways are joined: {as_joined(usual)}."
        labels.warnings.append(Problem(where="data.source", why=why, fix="If they are other classes, rename them."))
    return ((file, {LABEL: usual.get(folder, folder)} if folder else {}) for file, folder in placed)


def _picture(file: SourceFile, labels: Row) -> SourceImage:
    return SourceImage(file.name, labels, file, file.crc32c, file.split)


def _as_one(pictures: list[SourceImage]) -> list[list[SourceImage]]:
    return [pictures]


def _shapes(pictures: list[SourceImage]) -> Iterator[Shape]:
    for picture in pictures:
        with suppress(BadImage):
            yield measured(picture.content())
