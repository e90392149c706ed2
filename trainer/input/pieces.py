"""A shard in pieces that fit in memory, and the examples in them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tpuline.job.documents.manifest import SPLITS, TEXT_RUN, Column, Manifest, Shard, Split
from tpuline.job.errors import TpulineError
from tpuline.models.preprocessing.preprocess import HOST, Raw, code_points
from tpuline.trainer.input.cache import ShardCache
from tpuline.trainer.input.parse import parse

Arrays = dict[str, np.ndarray]

TRUTH = "truth"
"""The array that holds the target. A row where it is NaN is no example."""
PARSE_RECORDS = 8192
PARSE_BYTES = 8 * 2**20
TRACED_COLUMNS = 500
"""For more, a graph takes seconds to make, and saves little: its ops are few and large."""


@dataclass
class Piece:
    rows: Arrays
    examples: np.ndarray
    """For each example its row or, where there are windows, the row that follows the window."""

    def __len__(self) -> int:
        return length(self.rows)


@dataclass(frozen=True)
class Span:
    """Consecutive records of one shard: all of them, unless a lane ends there."""

    shard: Shard
    split: Split
    lane: int
    first: int
    records: int
    rows: int
    """A text's rows are its characters."""


def length(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def join(parts: Iterable[Arrays]) -> Arrays:
    first, *rest = parts
    return {name: np.concatenate([first[name], *(part[name] for part in rest)]) for name in first} if rest else first


def cut(arrays: Arrays, rows: slice | np.ndarray) -> Arrays:
    if isinstance(rows, slice):
        return {name: values[rows] for name, values in arrays.items()}
    return {name: values.take(rows, axis=0) for name, values in arrays.items()}


class Pieces:
    """Reads `columns`, through `prepare`, which makes `row_bytes` of each row. Spans go by their place in `spans`."""

    def __init__(
        self,
        manifest: Manifest,
        cache: ShardCache,
        columns: Sequence[Column],
        prepare: Callable[[Raw], Raw],
        row_bytes: int,
        piece_bytes: int,
        lanes: int = 1,
    ) -> None:
        self.manifest, self.cache, self.columns, self.prepare = manifest, cache, columns, prepare
        self.row_bytes = row_bytes
        self.spans = [span for split in SPLITS for span in _spans(manifest, split, lanes if split == "train" else 1)]
        self.window = manifest.window or 0
        self.text = manifest.of_characters
        self.stride = self.window if self.text else 1
        self.batch = max(1, min(PARSE_RECORDS, min(PARSE_BYTES, piece_bytes) // max(row_bytes, record_bytes(manifest))))
        self.batches = max(1, piece_bytes // (row_bytes * self.batch))
        """In a piece. A series' or a text's shard, which conversion keeps small, is always one piece."""
        self.rows_before = [0, *itertools.accumulate(span.rows for span in self.spans)]
        self.counted: dict[int, list[int]] = {}
        self.kept: dict[int, list[Piece]] | None = None
        """Once it is a dict, a span that has been read whole stays in memory."""

    def of(self, split: Split, lane: int | None = None) -> list[int]:
        return [index for index, span in enumerate(self.spans) if span.split == split and lane in (None, span.lane)]

    def sizes(self, index: int) -> list[int]:
        """The rows in each of a span's pieces."""
        rows, step = self.spans[index].rows, self.batch * self.batches
        if self.window:
            return [rows + min(self.window, self.rows_before[index])]
        return [min(step, rows - first) for first in range(0, rows, step)]

    def counts(self, index: int) -> list[int]:
        """The examples in each of a span's pieces. Only where targets are missing does it take a reading to know."""
        if index not in self.counted:
            if not self.text and self.manifest.target and self.manifest.column(self.manifest.target).missing:
                self.counted[index] = [len(piece.examples) for piece in self._read(index, 0)]
            else:
                self.counted[index] = [len(range(self.window, rows, self.stride)) for rows in self.sizes(index)]
        return self.counted[index]

    def read(self, index: int, first: int = 0) -> Iterator[Piece]:
        if self.kept and index in self.kept:
            yield from self.kept[index][first:]
            return
        counts, read = self.counts(index)[first:], []
        for count, piece in itertools.zip_longest(counts, self._read(index, first)):
            if piece is None or len(piece.examples) != count:
                raise TpulineError(
                    f"{self.cache.locate(self.spans[index].shard)} does not hold the examples that conversion counted. "
                    "Check that every record has its target, and start a new run."
                )
            if self.kept is not None and not first:
                read.append(piece)
                if len(read) == len(counts):
                    self.kept[index] = read
            yield piece

    def gather(self, rows: Arrays, examples: np.ndarray) -> Arrays:
        """Windows come with the row that follows them."""
        return cut(rows, examples[:, None] + np.arange(-self.window, 1) if self.window else examples)

    def _read(self, index: int, first: int) -> Iterator[Piece]:
        if self.window:
            yield self._piece(join([*self._before(index), *self._batches(index)]))
            return
        batches = self._batches(index, first * self.batch * self.batches)
        while group := list(itertools.islice(batches, self.batches)):
            yield self._piece(join(group))

    def _piece(self, rows: Arrays) -> Piece:
        examples = np.arange(self.window, length(rows), self.stride)
        if TRUTH not in rows:
            return Piece(rows, examples)
        missing = np.isnan(rows[TRUTH][examples])
        return Piece(rows, examples[~(missing.any(axis=1) if missing.ndim > 1 else missing)])

    def _before(self, index: int) -> list[Arrays]:
        """The window's worth of rows that precedes a span, whatever their split."""
        parts: list[Arrays] = []
        while index and (wanted := self.window - sum(map(length, parts))):
            index -= 1
            # Each record holds at least one row.
            last = self._batches(index, max(0, self.spans[index].records - wanted))
            parts.insert(0, cut(join(last), slice(-wanted, None)))
        return parts

    def _batches(self, index: int, skip: int = 0) -> Iterator[Arrays]:
        span, shard = self.spans[index], self.spans[index].shard
        with self.cache.opened(shard) as file:
            try:
                with tf.device(HOST):
                    records = tf.data.TFRecordDataset(str(file), shard.compression, PARSE_BYTES // 32)
                    if span.first + span.records < shard.examples:
                        records = records.take(span.first + span.records)
                    if span.first + skip:
                        records = records.skip(span.first + skip)
                    batches = iter(records.batch(self.batch).prefetch(1).with_options(_options()))
                for batch in batches:
                    with tf.device(HOST):
                        arrays = {name: values.numpy() for name, values in self._prepare(batch).items()}
                    yield arrays
            except tf.errors.OpError as error:
                cause = error.message.strip().splitlines()[-2:][0][:300]
                raise TpulineError(f"{self.cache.locate(shard)} cannot be read ({cause}). Replace it.") from error

    def _parsed(self, records: tf.Tensor) -> Raw:
        raw = parse(records, self.columns)
        return self.prepare({"text": code_points(raw["text"]).flat_values} if self.text else raw)

    @cached_property
    def _prepare(self) -> Callable[[tf.Tensor], Raw]:
        def prepare(records: tf.Tensor) -> Raw:
            with tf.device(HOST):
                return self._parsed(records)

        if len(self.columns) > TRACED_COLUMNS:
            return prepare
        return tf.function(prepare, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))


def record_bytes(manifest: Manifest) -> int:
    """The mean size of a record, in the shard where that is largest."""
    return max(shard.bytes // max(shard.examples, 1) for shards in manifest.shards.values() for shard in shards)


def _spans(manifest: Manifest, split: Split, lanes: int) -> Iterator[Span]:
    """Each lane gets an equal run of the split's records."""
    shards = manifest.shards.get(split, [])
    total, done = sum(shard.examples for shard in shards), 0
    for shard in shards:
        for lane in range(lanes):
            start, end = max(total * lane // lanes, done), min(total * (lane + 1) // lanes, done + shard.examples)
            rows = min(end * TEXT_RUN, manifest.examples[split]) - start * TEXT_RUN
            if start < end:
                yield Span(
                    shard, split, lane, start - done, end - start, rows if manifest.of_characters else end - start
                )
        done += shard.examples


def _options() -> tf.data.Options:
    """Tuning costs something at every record, and here has nothing to tune."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options
