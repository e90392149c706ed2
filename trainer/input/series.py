"""The shards of a panel. A piece is one shard's series end to end, each after the history that its windows need."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tpuline.data.series import windows
from tpuline.data.series.windows import FUTURE, SEASON, SERIES, TIME, USUAL_ERROR, stretches, taken
from tpuline.job.documents.manifest import SPLITS, Column, Manifest, Split
from tpuline.models.preprocessing.preprocess import Raw
from tpuline.trainer.input.cache import ShardCache
from tpuline.trainer.input.parse import parse, parse_lists
from tpuline.trainer.input.pieces import PARSE_BYTES, Arrays, Piece, Pieces, join

LENGTHS = " lengths"
OWN = " own"
"""Whether a step belongs to the piece's split."""
LEAD = " lead"
"""Whether it only serves as history."""
BESIDE = " beside "
"""Before the name of a column that comes with a window, as it is at the origin."""
RECENT_SHARE, RECENT_STEPS = 1 / 8, 1000
"""A refit draws from about the newest eighth of each series, but from more where that is fewer steps in all."""


class SeriesPieces(Pieces):
    def __init__(
        self, manifest: Manifest, cache: ShardCache, prepare: Callable[[Raw], Raw], beside: Sequence[str] = ()
    ) -> None:
        assert manifest.panel
        self.beside = beside
        names = dict.fromkeys(filter(None, [*manifest.features, *manifest.targets, manifest.time, *beside]))
        # A number for each column, and the example's place, of which shuffling holds four copies.
        super().__init__(manifest, cache, [*map(manifest.column, names)], prepare, 8 * len(names) + 32, PARSE_BYTES)
        self.panel, self.lookback = manifest.panel, max(self.window, manifest.panel.season)
        counts = [count for split in SPLITS for count in self.panel.windows[split]]
        self.counted = {index: [count] for index, count in enumerate(counts)}
        around = self.lookback + self.panel.horizon
        self.spans = [
            replace(span, rows=count + span.records * around) for span, count in zip(self.spans, counts, strict=True)
        ]

    def sizes(self, index: int) -> list[int]:
        return [self.spans[index].rows]

    def gather(self, rows: Arrays, examples: np.ndarray) -> Arrays:
        future = self._targets(rows, examples, self.panel.horizon)
        return windows.cut_windows(self.manifest, rows, examples) | {FUTURE: future}

    def _targets(self, rows: Arrays, starts: np.ndarray, steps: int) -> np.ndarray:
        return np.stack([stretches(rows[name], starts, steps) for name in self.manifest.targets], axis=-1)

    def _read(self, index: int, first: int) -> Iterator[Piece]:
        steps, names, every_series, own = self._up_to(index)
        before = [len(series) - length for series, length in zip(every_series, own.tolist(), strict=True)]
        piece, _ = self._end_to_end(steps, every_series, before)
        histories = [series[:count] for series, count in zip(every_series, before, strict=True)]
        yield Piece(piece.rows | self._described(steps, names, histories, own), piece.examples)

    def _end_to_end(
        self, steps: Arrays, every_series: list[np.ndarray], firsts: list[int], overrun: int = 0
    ) -> tuple[Piece, list[np.ndarray]]:
        """A piece with each series' windows from its step in `firsts` on, and their origins within each series.

        A horizon may run `overrun` steps past a series' end. The place -1 stands for a step that it does not have.
        """
        valued = np.append(~np.all([np.isnan(steps[name]) for name in self.manifest.targets], axis=0), False)
        lead, tail = np.full(self.lookback, -1), np.full(overrun, -1)
        places, found, origins, laid = [], [], [], 0
        for series, first in zip(every_series, firsts, strict=True):
            padded = np.concatenate([lead, series, tail])
            places.append(padded[first:])
            found.append(windows.find_origins(valued[padded[self.lookback :]], first, self.panel.horizon))
            origins.append(found[-1] + (laid + self.lookback - first))
            laid += len(places[-1])
        every = np.concatenate(places)
        return Piece({name: taken(values, every) for name, values in steps.items()}, np.concatenate(origins)), found

    def _up_to(self, index: int) -> tuple[Arrays, np.ndarray, list[np.ndarray], np.ndarray]:
        """The steps up to a shard's end; and each series' name, its steps' places, and how many are the shard's."""
        # The same series lie at the same place in each split, so a window's history is in the earlier splits' shards.
        shards = len(self.manifest.shards["train"])
        parts = [join(self._batches(earlier)) for earlier in range(index % shards, index + 1, shards)]
        lengths = np.stack([part.pop(LENGTHS) for part in parts])
        names, ends = [part.pop(SERIES) for part in parts][-1], lengths.cumsum().reshape(lengths.shape)
        places = [
            np.concatenate([np.arange(end - n, end) for end, n in zip(own_ends, own_lengths, strict=True)])
            for own_ends, own_lengths in zip(ends.T.tolist(), lengths.T.tolist(), strict=True)
        ]
        return join(parts), names, places, lengths[-1]

    def _described(self, steps: Arrays, names: np.ndarray, histories: list[np.ndarray], own: np.ndarray) -> Arrays:
        return {}

    def _parsed(self, records: tf.Tensor) -> Raw:
        stepwise = [column for column in self.columns if column.name not in self.panel.series]
        steps, lengths = parse_lists(records, stepwise)
        # A series' name is stored once.
        names = (
            parse(records, [Column(name=name, type="text") for name in self.panel.series]) if self.panel.series else {}
        )
        steps |= {
            name: tf.repeat(names[name], lengths) for name in names if name in (*self.manifest.features, *self.beside)
        }
        joined = tf.strings.join([*names.values()], "\0") if names else tf.fill(tf.shape(lengths), "")
        return {**self.prepare(steps), LENGTHS: lengths, SERIES: joined}


class RecentSeries(SeriesPieces):
    """Its training split is about `count` windows from all rows up to the end of `split`, the newer the likelier.

    A horizon may run past that end, as into a gap, so that the very newest rows are learned from too.
    """

    def __init__(
        self, manifest: Manifest, cache: ShardCache, prepare: Callable[[Raw], Raw], split: Split, count: int, seed: int
    ) -> None:
        super().__init__(manifest, cache, prepare)
        self.last, self.seed = self.of(split), seed
        sizes = np.sum([self.panel.windows[each] for each in SPLITS[: SPLITS.index(split) + 1]], axis=0)
        for index, size in enumerate(sizes.tolist()):
            self.counted[index] = [math.ceil(count * size / sizes.sum())]
            self.spans[index] = replace(self.spans[index], rows=self.spans[index].rows + self.counted[index][0])

    def _read(self, index: int, first: int) -> Iterator[Piece]:
        steps, _, every_series, _ = self._up_to(self.last[index])
        piece, found = self._end_to_end(steps, every_series, [0] * len(every_series), self.panel.horizon - 1)
        odds = np.concatenate([*map(self._odds, found, map(len, every_series))])
        random, (count,) = np.random.default_rng([self.seed, index]), self.counted[index]
        yield Piece(piece.rows, random.choice(piece.examples, count, p=odds / odds.sum()) if count else np.arange(0))

    def _odds(self, origins: np.ndarray, length: int) -> np.ndarray:
        return np.exp((origins - length) / max(RECENT_SHARE * length, RECENT_STEPS / self.panel.count))


class RawSeries(SeriesPieces):
    """The columns as they were stored, with all that scoring needs beside them."""

    def __init__(self, manifest: Manifest, cache: ShardCache, beside: Sequence[str] = ()) -> None:
        super().__init__(manifest, cache, lambda raw: raw, beside)

    def scored(self, split: Split, size: int) -> Iterator[Arrays]:
        for piece in self.every(split):
            scored = piece.examples[~piece.rows[LEAD][piece.examples]]
            for first in range(0, len(scored), size):
                origins = scored[first : first + size]
                beside = {name: piece.rows[name][origins] for name in (SERIES, TIME, USUAL_ERROR)}
                beside[SEASON] = self._targets(piece.rows, origins - self.lookback, self.lookback)
                beside |= {BESIDE + name: piece.rows[name][origins] for name in self.beside}
                yield self.gather(piece.rows, origins) | beside

    def every(self, split: Split) -> Iterator[Piece]:
        return (piece for index in self.of(split) for piece in self.read(index))

    def _described(self, steps: Arrays, names: np.ndarray, histories: list[np.ndarray], own: np.ndarray) -> Arrays:
        sizes = own + self.lookback
        series = np.arange(len(sizes)).repeat(sizes)
        since_split = np.arange(len(series)) - (sizes.cumsum() - own)[series]
        targets = np.stack([steps[name] for name in self.manifest.targets], axis=-1)
        # Data that was not split, as that of `tpuline evaluate`, has no history but each series' first window.
        unsplit = self.manifest.examples["train"] == sum(self.manifest.examples.values())
        lead = np.clip(own - self.panel.horizon, 0, self.window) * unsplit
        pasts = [np.arange(end - n, end - n + k) for end, n, k in zip(own.cumsum(), own, lead, strict=True)]
        usual = np.stack([_usual_error(targets[past], self.panel.season) for past in (pasts if unsplit else histories)])
        times = (since_split + np.array([*map(len, histories)])[series] + 1).astype(float)
        if self.manifest.time:
            times[since_split >= 0] = steps[self.manifest.time][len(targets) - own.sum() :]
        described = {SERIES: names[series], TIME: times, USUAL_ERROR: usual[series]}
        return described | {OWN: since_split >= 0, LEAD: since_split < lead[series]}


def _usual_error(history: np.ndarray, season: int) -> np.ndarray:
    """A series that is too short for a season goes by its last value. NaN where there is no error to go by."""
    lag = season if len(history) > season else 1
    errors = abs(history[lag:] - history[:-lag])
    total = np.nansum(errors, axis=0)
    return np.where(total > 0, total / np.isfinite(errors).sum(axis=0).clip(1), np.nan)
