"""Scores a SavedModel on raw test examples, each once, beside a baseline that takes no training."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.data import Split
from tpuline.job.documents.manifest import Column, Manifest
from tpuline.models.preprocessing.preprocess import raw_dtype
from tpuline.models.tasks import task_of
from tpuline.models.tasks.base import Arrays
from tpuline.models.tasks.scores import NotComparable, Scores
from tpuline.serving.served import Served
from tpuline.trainer.input.reader import Reader


def score(model: Path, bucket: Bucket, manifest: Manifest, hidden: str | None = None) -> Scores:
    """The model may have been trained on another dataset, with the same target. It finds a `hidden` column missing."""
    served = Served(model)

    def without(columns: Mapping[str, Any], signature: str = "serving_default") -> Arrays:
        values = columns[str(hidden)]
        blank = np.full_like(values, b"" if values.dtype == object else np.nan)
        return served({**columns, str(hidden): blank}, signature)

    manifest = as_seen_by(served.card.manifest, manifest)
    with Reader.temporary(bucket, manifest) as reader:
        if not reader.examples("test"):
            raise NotComparable("The test split holds no example to score. Raise data.split.test, or add data.")
        return served.task.score(without if hidden else served, reader)


def rehearse_score(model: Path, bucket: Bucket, manifest: Manifest, rows: int) -> None:
    """Scores a batch of one test example and a batch of `rows`, as a split's last and first may be."""

    class Few(Reader):
        def raw(self, split: Split, batch_size: int) -> Iterator[tuple[Arrays, np.ndarray]]:
            return chain.from_iterable(islice(Reader.raw(self, split, size), 1) for size in (rows, 1))

        def inputs(self, split: Split, batch_size: int) -> Iterator[np.ndarray]:
            return chain.from_iterable(islice(Reader.inputs(self, split, size), 1) for size in (rows, 1))

    served = Served(model)
    with Few.temporary(bucket, manifest) as reader:
        if reader.examples("test"):
            served.task.score(served, reader)


def as_seen_by(trained: Manifest, data: Manifest) -> Manifest:
    """The data with the model's own features and window. The test targets stay the same."""
    # Whole numbers are stored alike, whether a model takes them for numbers or for ids.
    own = {each.name: each for each in task_of(trained).features if _whole(each) and each.name not in data.targets}
    columns = [own.get(column.name, column) if _whole(column) else column for column in data.columns]
    data = data.model_copy(update={"columns": columns})
    held = {column.name: (raw_dtype(column), column.length, column.type == "time") for column in data.columns}
    features = task_of(trained).features
    needed = {column.name: (raw_dtype(column), column.length, column.type == "time") for column in features}
    if _question(trained) != _question(data):
        raise NotComparable("The model predicts something other than this data's target.")
    if not needed.items() <= held.items() or (not data.panel and (trained.window or 0) > data.examples["train"]):
        raise NotComparable("The model needs columns, or a length of history, that this data lacks.")
    seen = data.model_copy(update={"features": trained.features, "window": trained.window})
    if trained.panel and data.panel:
        seen.panel = data.panel.model_copy(update={"known": trained.panel.known, "facts": trained.panel.facts})
    return seen


def _question(manifest: Manifest) -> object:
    targets = [(name, manifest.column(name).type == "category") for name in manifest.targets]
    return manifest.kind, type(task_of(manifest)), targets, manifest.panel and manifest.panel.horizon


def _whole(column: Column) -> bool:
    return column.type == "integer" or column.numbered
