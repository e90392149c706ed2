"""Scores a model on a stream of labelled examples: in all, by slice, and with each column shuffled."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.documents.assessment import Assessment, Slice
from tpuline.job.documents.card import read_card
from tpuline.job.documents.manifest import Manifest, Split
from tpuline.job.errors import BadInput
from tpuline.job.metrics import HIGHER_IS_BETTER, kind_of
from tpuline.models.tasks import task_of
from tpuline.models.tasks.base import Arrays, Task
from tpuline.models.tasks.totals import Totals
from tpuline.serving.score import as_seen_by
from tpuline.serving.served import Served
from tpuline.serving.slices import MAX_VALUES, groups
from tpuline.trainer.input.pieces import cut, join
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.input.series import BESIDE

SHUFFLED_BATCHES = 8
"""Importance is measured on a fair sample of so many batches, or fewer where there are very many columns."""
SHUFFLED_CALLS = 400
CALLS_A_BATCH = 32
"""A call's cost grows with its columns, so past this many, several are shuffled in one."""


@dataclass
class Labelled:
    """Some examples, as a dataset's reader gives them."""

    columns: Arrays
    added: np.ndarray
    """How many targets each adds."""
    by: Arrays = field(default_factory=dict)


def stored_examples(reader: Reader, split: Split) -> Iterator[Labelled]:
    """With each one's value in the columns that the reader was asked for beside the model's."""
    manifest = reader.manifest
    for columns, added in reader.raw(split, reader.task.scoring_batch):
        by = {name: columns[BESIDE + name if manifest.panel else name] for name in reader.beside}
        yield Labelled(columns, added, {name: each[:, -1] if each.ndim > 1 else each for name, each in by.items()})


def assess_test_split(model: Path, bucket: Bucket, manifest: Manifest, by: Sequence[str]) -> Assessment | None:
    """None for a model of which this would say no more than its score does."""
    card = read_card(model)
    task = task_of(card.manifest, card.noise_shape)
    if not (by or task.shuffled or "log_loss" in task.metrics):
        return None
    seen = as_seen_by(card.manifest, manifest)
    with Reader.temporary(bucket, seen, beside=by) as reader:
        return assess(task, Served(model), stored_examples(reader, "test"))


def assess(
    task: Task, served: Any, batches: Iterable[Labelled], tell: Callable[[int], object] = lambda examples: None
) -> Assessment:
    whole, slices = Totals(), defaultdict[str, defaultdict[str | None, Totals]](lambda: defaultdict(Totals))
    shuffled = task.shuffled
    sample = _Sample(task.scoring_batch * max(1, min(SHUFFLED_BATCHES, SHUFFLED_CALLS // max(len(shuffled), 1))))
    for batch in batches:
        whole.add(outcomes := task.outcomes(served, batch.columns, batch.added))
        for column, values in batch.by.items():
            for value, rows in groups(values):
                slices[column][value].add(outcomes.of(rows))
            if len(slices[column]) > MAX_VALUES:
                raise BadInput(f"'{column}' has over {MAX_VALUES:,} values, each of them a slice. Group them first.")
        if shuffled:
            sample.add(batch.columns)
        tell(whole.examples)
    found = Assessment(examples=whole.examples, metrics=whole.metrics, calibration=whole.calibration)
    for column, totals in slices.items():
        for value in sorted(totals, key=_natural):
            own = totals[value]
            found.slices.append(Slice(column=column, value=value, examples=own.examples, metrics=own.metrics))
    if shuffled and whole.examples > 1:
        found.importance_metric, found.importance = _importance(task, served, sample.rows, shuffled)
    return found


class _Sample:
    """The rows with the lowest random keys, in the order of those keys, and so shuffled."""

    def __init__(self, size: int) -> None:
        self.size, self.random = size, np.random.default_rng(0)
        self.rows: Arrays = {}
        self.keys = np.empty(0)

    def add(self, columns: Arrays) -> None:
        keys = self.random.random(len(next(iter(columns.values()))))
        new = np.flatnonzero(keys < (self.keys[-1] if len(self.keys) == self.size else 1))
        if len(new):
            keys, rows = np.append(self.keys, keys[new]), join([*filter(None, [self.rows]), cut(columns, new)])
            kept = keys.argsort()[: self.size]
            self.keys, self.rows = keys[kept], cut(rows, kept)


@dataclass
class _Shuffles:
    """Answers for one batch with each of some columns shuffled in turn, from one call."""

    served: Served
    names: Sequence[str]
    outputs: Arrays = field(default_factory=dict)

    def answer(self, name: str, columns: Mapping[str, Any], signature: str = "serving_default") -> Arrays:
        if not self.outputs:
            copies = {key: values[None].repeat(len(self.names), axis=0) for key, values in columns.items()}
            for place, key in enumerate(self.names):
                copies[key][place] = np.roll(columns[key], 1, axis=0)
            flat = {key: each.reshape(-1, *each.shape[2:]) for key, each in copies.items()}
            self.outputs = self.served(flat, signature)
        return {key: np.split(each, len(self.names))[self.names.index(name)] for key, each in self.outputs.items()}


def _importance(task: Task, served: Served, rows: Arrays, names: Sequence[str]) -> tuple[str | None, dict[str, float]]:
    count, together = len(next(iter(rows.values()))), -(-len(names) // CALLS_A_BATCH)
    whole, shuffled = Totals(), {name: Totals() for name in names}
    for part in np.array_split(np.arange(count), -(-count // task.scoring_batch)):
        batch, added = cut(rows, part), np.ones(len(part))
        whole.add(task.outcomes(served, batch, added))
        for first in range(0, len(names), together):
            shuffles = _Shuffles(served, names[first : first + together])
            for name in shuffles.names:
                shuffled[name].add(task.outcomes(partial(shuffles.answer, name), batch, added))
    plain = whole.metrics
    if not (metric := next((metric for metric in task.metrics if metric in plain), None)):
        return None, {}
    sign = -1 if HIGHER_IS_BETTER[kind_of(metric)] else 1
    losses = {name: sign * (totals.metrics[metric] - plain[metric]) + 0.0 for name, totals in shuffled.items()}
    return metric, dict(sorted(losses.items(), key=lambda pair: -pair[1]))


def _natural(value: str | None) -> tuple[bool, str]:
    """9 comes before 10, and a missing value last."""
    return value is None, re.sub(r"\d+", lambda digits: digits[0].zfill(20), value or "")
