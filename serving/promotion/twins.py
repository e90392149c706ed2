"""Finds equal examples in datasets by their content alone: a manifest's features and target, over its window.

Only the test split's hashes are held in memory. The other splits stream past them.
"""

import tempfile
from collections.abc import Container, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.series.windows import SERIES, TIME
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.data import Split
from tpuline.job.documents.manifest import SPLITS, Column, Manifest
from tpuline.models.preprocessing.columnwise import grouped
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.input.series import OWN, RawSeries

HASH = np.dtype("<u8")
HASH_FORMAT = 1
"""Part of a stored file's name. Raise it when an example's hash changes."""
READ_BYTES = 2**20


def count_twins(bucket: Bucket, tested: Manifest, learned: Manifest) -> dict[Split, np.ndarray]:
    """For each test example of `tested`, how many equal ones the other two splits of `learned` hold."""
    distinct, places = np.unique(
        np.concatenate(list(_hashes(bucket, tested, "test", scored=True))), return_inverse=True
    )

    def count(split: Split) -> np.ndarray:
        counts = np.zeros(len(distinct), np.uint32)
        for hashes in _hashes(bucket, learned, split):
            nearest = np.searchsorted(distinct, hashes).clip(max=len(distinct) - 1)
            np.add.at(counts, nearest[distinct[nearest] == hashes], 1)
        return counts[places]

    return {"train": count("train"), "validation": count("validation")}


def same_examples(bucket: Bucket, one: Manifest, other: Manifest) -> bool:
    """In whatever order and split."""

    def total(manifest: Manifest) -> int:
        return sum(int(hashes.sum()) for split in SPLITS for hashes in _hashes(bucket, manifest, split)) % 2**64

    return sum(one.examples.values()) == sum(other.examples.values()) and total(one) == total(other)


def keep_hashes(bucket: Bucket, manifest: Manifest, splits: Container[Split] = ()) -> None:
    """Of these splits, and of records that are read in place: those are the user's, and may be gone by the next run."""
    for split in SPLITS:
        wanted = split in splits or any(shard.in_place for shard in manifest.shards.get(split, []))
        if wanted and not bucket.exists(_key(manifest, split)):
            with tempfile.NamedTemporaryFile() as file:
                file.writelines(hashes.tobytes() for hashes in _hashes(bucket, manifest, split))
                file.flush()
                bucket.upload(Path(file.name), _key(manifest, split))


def _key(manifest: Manifest, split: Split) -> str:
    columns = digest(repr(sorted(manifest.features)) + str(manifest.window or ""))
    return f"{layout.dataset(manifest.digest)}/hashes/v{HASH_FORMAT}-{columns}-{split}"


def _hashes(bucket: Bucket, manifest: Manifest, split: Split, scored: bool = False) -> Iterator[np.ndarray]:
    """One for each example, in the order in which they are scored. For a panel, unless `scored`, one for each step."""
    with tempfile.TemporaryDirectory() as scratch:
        if bucket.exists(key := _key(manifest, split)):
            bucket.download(key, kept := Path(scratch, "hashes"))
            with kept.open("rb") as stream:
                while chunk := stream.read(READ_BYTES):
                    yield np.frombuffer(chunk, HASH)
            return
        with closing(Reader(bucket, manifest, Path(scratch))) as reader:
            if manifest.panel:
                yield from _of_steps(reader, split, scored)
            else:
                yield from (_of_characters if manifest.kind == "text" else _of_rows)(reader, split)


def _of_steps(reader: Reader, split: Split, scored: bool) -> Iterator[np.ndarray]:
    """A window goes by its first step: a model that has learned from any of its horizon has learned from that."""
    manifest = reader.manifest
    columns = manifest.columns_named(sorted({*manifest.features, *manifest.targets}))
    for piece in RawSeries(manifest, reader.cache).every(split):
        if len(steps := piece.examples if scored else np.flatnonzero(piece.rows[OWN])):
            values = [_canonical(each, piece.rows[each.name][steps]) for each in columns]
            values += [piece.rows[name][steps] for name in (SERIES, TIME)]
            yield _fingerprints(np.stack([*map(_fingerprints, values)], axis=1))


def _of_rows(reader: Reader, split: Split) -> Iterator[np.ndarray]:
    names = {*(column.name for column in reader.task.features), *reader.manifest.targets}
    columns = reader.manifest.columns_named(sorted(names))
    groups = grouped(columns, lambda each: (each.type, each.precise, each.numbered, each.length))
    for raw, _ in reader.raw(split, 8 * reader.task.scoring_batch):
        hashes: dict[str, np.ndarray] = {}
        for group in groups:
            values = _canonical(group[0], np.concatenate([raw[each.name] for each in group]))
            hashes.update(zip((each.name for each in group), np.split(_fingerprints(values), len(group)), strict=True))
        yield _fingerprints(np.stack([hashes[each.name] for each in columns], axis=1))


def _of_characters(reader: Reader, split: Split) -> Iterator[np.ndarray]:
    """Each with the window before it, so that text which has moved is still found."""
    window, before = reader.manifest.window or 0, np.empty(0, np.int32)
    for raw, added in reader.raw(split, reader.task.scoring_batch):
        new = raw["text"][:, 1:][np.arange(window) >= window - added[:, None]]
        text = np.concatenate([before if len(before) else raw["text"][0, : window + 1 - int(added[0])], new])
        hashes = _fingerprints(sliding_window_view(text, window + 1))
        # A split's first characters have no whole window before them, and go with the first that has.
        yield np.pad(hashes, (len(new) - len(hashes), 0), "edge")
        before = text[-window:]


def _canonical(column: Column, values: np.ndarray) -> np.ndarray:
    """A whole number stays the same when its column gains a fraction, and so is stored in 32 bits."""
    if values.dtype == object:
        return values
    whole = column.type == "time" or column.precise
    with np.errstate(over="ignore"):
        return np.where(np.isnan(values), np.nan, values + 0.0).astype(float if whole else np.float32)


def _fingerprints(rows: np.ndarray) -> np.ndarray:
    """FarmHash's, which TensorFlow promises never to change."""
    return tf.fingerprint(rows).numpy().view(HASH)[:, 0]
