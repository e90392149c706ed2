"""A dataset as batches: shuffled without end for training, and in order, each example once, for scoring."""

import copy
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.pretrained.tokenizer import Tokenizer, joined
from tpuline.job import layout
from tpuline.job.augment import Augment
from tpuline.job.documents.manifest import Manifest, Split
from tpuline.job.errors import BadInput
from tpuline.job.training import ClassWeight
from tpuline.models.preprocessing.preprocess import HOST, Inputs, Raw, scaled
from tpuline.models.preprocessing.windows import WindowPreprocessor
from tpuline.models.spec import INPUT, packed
from tpuline.models.tasks import task_of
from tpuline.trainer.augment import draw
from tpuline.trainer.batches import Weighted
from tpuline.trainer.cache import cached_pretrained
from tpuline.trainer.engine import Share
from tpuline.trainer.input.cache import ShardCache
from tpuline.trainer.input.order import Limits, count_lanes, shuffled
from tpuline.trainer.input.pieces import TRUTH, Arrays, Piece, Pieces, cut, join, length, record_bytes
from tpuline.trainer.input.read_ahead import read_ahead
from tpuline.trainer.input.series import RawSeries, RecentSeries, SeriesPieces

CHUNK_BYTES = 8 * 2**20
KEPT_SHARE = 0.4
"""Of the host's free memory, the most that decoded examples may take."""
IMAGE_OVERHEAD = 300
"""The bytes that Python needs to keep one."""
WEIGHT = "weight"
"""The array that holds the rows' weights, whose mean is 1."""


class Reader:
    """It reads ahead into the folder `cache`: close it before removing that, as `temporary` does."""

    def __init__(
        self,
        bucket: Bucket,
        manifest: Manifest,
        cache: Path,
        limits: Limits | None = None,
        lanes: int = 1,
        class_weight: ClassWeight | None = None,
        beside: Sequence[str] = (),
    ) -> None:
        self.manifest, self.task, self.lanes = manifest, task_of(manifest), lanes
        self.beside = beside
        """Columns that `raw` gives with the model's."""
        self.cache = ShardCache(bucket, layout.dataset(manifest.digest), cache, (limits or Limits()).cache_bytes)
        self.limits = (limits or Limits()).of_a_lane(lanes)
        self.spec, self.preprocessor = self.task.spec, self.task.preprocessor
        self.class_weights = self.task.class_weights(class_weight) if class_weight else {}
        self.decoded: dict[bytes, np.ndarray] | None = None
        if manifest.panel:
            self.pieces: Pieces = SeriesPieces(manifest, self.cache, self.preprocessor.encode)
            return
        # With the truth and the example's place, 8 bytes each. A text has neither for each character.
        row_bytes = self.preprocessor.row_bytes + (0 if manifest.of_characters else 16)
        row_bytes += 8 * len(manifest.further_targets)
        if manifest.image_shape:
            # They are shuffled as files, and decoded once they are in a batch. One lane keeps the released order.
            image = self.preprocessor.features[0].name
            row_bytes = max(record_bytes(manifest), row_bytes if lanes == 1 else IMAGE_OVERHEAD)
            self.pieces = self._pieces(lambda raw: {INPUT: raw[image]}, row_bytes)
        elif manifest.for_encoder:
            # They are shuffled as text, and become tokens once they are in a batch.
            self.pieces = self._pieces(self._one_text, record_bytes(manifest) + IMAGE_OVERHEAD)
        else:
            self.pieces = self._pieces(self.preprocessor.encode, row_bytes)

    @classmethod
    @contextmanager
    def temporary(
        cls, bucket: Bucket, manifest: Manifest, class_weight: ClassWeight | None = None, beside: Sequence[str] = ()
    ) -> Iterator["Reader"]:
        """One whose cache is removed when the context ends."""
        with (
            TemporaryDirectory() as cache,
            closing(cls(bucket, manifest, Path(cache), class_weight=class_weight, beside=beside)) as reader,
        ):
            yield reader

    @classmethod
    def for_training(
        cls,
        bucket: Bucket,
        manifest: Manifest,
        cache: Path,
        batch_size: int,
        share: Share,
        class_weight: ClassWeight | None = None,
    ) -> "Reader":
        lanes = count_lanes(manifest, batch_size) if share.lanes else 1
        # On a slice, TensorFlow would put the tables in host 0's gRPC worker, away from the reading threads.
        with tf.device("/job:localhost"):
            return cls(bucket, manifest, cache, lanes=lanes, class_weight=class_weight)

    def keep_if_it_fits(self, share: Share) -> bool:
        """From now on, what has been read and decoded stays in memory."""
        if self.decoded is not None:
            return True
        row_bytes = self.pieces.row_bytes
        if self.manifest.image_shape:
            row_bytes = self.preprocessor.row_bytes + record_bytes(self.manifest) + IMAGE_OVERHEAD
        rows = sum(span.rows for span in self.pieces.spans if span.split != "test") / min(self.lanes, share.hosts)
        if fits := rows * row_bytes <= KEPT_SHARE * psutil.virtual_memory().available:
            self.pieces.kept, self.decoded = {}, {}
        return fits

    def recent(self, split: Split, count: int, seed: int) -> "Reader":
        """Of a panel: one that trains on so many windows up to the end of `split`. It shares this one's cache."""
        reader = copy.copy(self)
        reader.pieces = RecentSeries(self.manifest, self.cache, self.preprocessor.encode, split, count, seed)
        return reader

    def close(self) -> None:
        self.cache.close()

    def examples(self, split: Split) -> int:
        """For a series or a text, the windows."""
        return sum(sum(self.pieces.counts(index)) for index in self.pieces.of(split))

    def steps_per_epoch(self, batch_size: int) -> int:
        """Batches run on from one epoch into the next, so none is short and no example is dropped."""
        if not (examples := self.examples("train")):
            raise BadInput("The training split holds no example with a target. Add data, or lower data.window.")
        return math.ceil(examples / batch_size)

    def training(
        self, batch_size: int, seed: int, step: int = 0, augment: Augment | None = None, share: Share | None = None
    ) -> "Feed":
        """The batches from this step on: the same ones, whichever step it starts from."""
        if augment and not self.manifest.image_shape:
            raise BadInput("train.augment changes images, and this data holds none. Remove the key.")
        self.steps_per_epoch(batch_size)
        return Feed(self, batch_size, seed, step, bool(augment), (share or Share()).of(batch_size))

    def evaluation(self, split: Split, batch_size: int, examples: range = range(sys.maxsize)) -> Iterator[list[Any]]:
        """Inputs, targets and weights. Rows of zeros, whose weight is zero, fill the last batch."""
        size = batch_size * max(1, CHUNK_BYTES // (self.spec.sent_bytes * batch_size))
        cursor = _Cursor(self.pieces, _in_order(self.pieces, split, examples))
        while chunk := cursor.take(size):
            arrays = [*self.for_devices(chunk), np.ones(length(chunk), np.float32)]
            for first in range(0, length(chunk), batch_size):
                yield keras.tree.map_structure(lambda each, first=first: _padded(each[first:], batch_size), arrays)

    def raw(self, split: Split, batch_size: int) -> Iterator[tuple[Arrays, np.ndarray]]:
        """Columns as they were stored. Each window has one more row, the one to predict.

        With them comes how many targets each example adds: for a text, all but what its last window repeats.
        """
        if self.manifest.panel:
            batches = RawSeries(self.manifest, self.cache, self.beside).scored(split, batch_size)
            yield from ((windows, np.ones(length(windows))) for windows in batches)
            return
        pieces = self._pieces(lambda raw: {f"raw {name}": raw[name] for name in raw}, record_bytes(self.manifest))
        for piece in _in_order(pieces, split):
            added = np.diff(piece.examples, prepend=pieces.window - 1) if pieces.text else np.ones(len(piece.examples))
            for first in range(0, len(piece.examples), batch_size):
                rows = pieces.gather(piece.rows, piece.examples[first : first + batch_size])
                columns = {name.removeprefix("raw "): each for name, each in rows.items() if name.startswith("raw ")}
                yield columns, added[first : first + batch_size]

    def inputs(self, split: Split, batch_size: int) -> Iterator[np.ndarray]:
        """As the model sees them."""
        return (_scaled(x[weight > 0]) for x, _, weight in self.evaluation(split, batch_size))

    def sample(self, count: int) -> np.ndarray:
        """Some training inputs, as the model sees them."""
        return _scaled(self.training(count, 0).take(1)[0][0])

    def for_devices(self, examples: Arrays) -> list[Any]:
        """Inputs and targets. Pixels are still bytes."""
        if isinstance(self.preprocessor, WindowPreprocessor):
            return self.preprocessor.batch(examples)
        if self.manifest.for_encoder:
            examples = examples | self._tokenizer.padded(joined([examples[INPUT]]), self.manifest.tokens or 0)
        x = {name: examples[name][:, :-1] if self.manifest.window else examples[name] for name in self._encoded}
        with tf.device(HOST):
            if self.manifest.image_shape:
                x = {INPUT: self._images(x[INPUT])}
            elif self.preprocessor.widens:
                x = {name: np.asarray(values) for name, values in self._widen(x).items()}
        y = self.task.targets(examples, examples.get(TRUTH))
        return [self.spec.as_x(x), self._weighed(y, examples) if y else np.zeros(length(examples), np.int32)]

    @property
    def _encoded(self) -> Iterable[str]:
        """Named inputs are one array until they are widened."""
        return [INPUT] if self.spec.named else self.spec.inputs

    def _weighed(self, y: Arrays, examples: Arrays) -> Any:
        if WEIGHT not in examples and not self.class_weights:
            return packed(y)
        rows = examples.get(WEIGHT, np.ones(length(examples), np.float32))
        by_class = {name: rows * weights[y[name]] for name, weights in self.class_weights.items()}
        return Weighted(packed(y), packed(dict.fromkeys(y, rows) | by_class))

    def _one_text(self, raw: Raw) -> Raw:
        return {INPUT: tf.strings.join([raw[name] for name in self.manifest.features], "\n")}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        assert self.manifest.pretrained
        return Tokenizer(cached_pretrained(self.cache.bucket, self.manifest.pretrained, weights=False))

    def _images(self, files: np.ndarray) -> np.ndarray:
        if self.decoded is None:
            return np.asarray(self._decode(tf.constant(files)))
        if new := [file for file in files if file not in self.decoded]:
            self.decoded.update(zip(new, images := np.asarray(self._decode(tf.constant(new))), strict=True))
        return images if len(new) == len(files) else np.stack([self.decoded[file] for file in files])

    @cached_property
    def _decode(self) -> Callable[[tf.Tensor], tf.Tensor]:
        def decode(files: tf.Tensor) -> tf.Tensor:
            return self.preprocessor.encode({self.preprocessor.features[0].name: files})[INPUT]

        return tf.function(decode, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))

    @cached_property
    def _widen(self) -> Callable[[Inputs], Inputs]:
        signature = {INPUT: tf.TensorSpec([None] * (3 if self.manifest.window else 2))}
        return tf.function(self.preprocessor.widen, [signature], autograph=False)

    def _pieces(self, prepare: Callable[[Raw], Raw], row_bytes: int) -> Pieces:
        manifest, targets = self.manifest, self.preprocessor.targets
        time, weight = (manifest.column(name) if name else None for name in (manifest.time, manifest.weight))
        wanted = *self.preprocessor.features, *targets, time, weight, *map(manifest.column, self.beside)
        columns = {column.name: column for column in wanted if column}

        def with_truth(raw: Raw) -> Raw:
            weights = {WEIGHT: tf.cast(raw[weight.name] / weight.mean, tf.float32)} if weight else {}
            return {**prepare(raw), **weights, **({TRUTH: self.preprocessor.truth(raw)} if targets else {})}

        return Pieces(
            manifest, self.cache, [*columns.values()], with_truth, row_bytes, self.limits.piece_bytes, self.lanes
        )


class _Cursor:
    def __init__(self, pieces: Pieces, stream: Iterator[Piece]) -> None:
        self.pieces, self.stream = pieces, stream
        self.left = Piece({}, np.arange(0))

    def take(self, count: int) -> Arrays:
        """The next examples: fewer, and then none, once the stream ends."""
        parts = []
        while count:
            if not len(self.left.examples):
                if (piece := next(self.stream, None)) is None:
                    break
                self.left = piece
            parts.append(self.pieces.gather(self.left.rows, self.left.examples[:count]))
            self.left, count = Piece(self.left.rows, self.left.examples[count:]), count - length(parts[-1])
        return join(parts) if parts else {}


class Feed:
    """One host's `rows` of each batch."""

    def __init__(self, reader: Reader, batch_size: int, seed: int, step: int, augments: bool, rows: range) -> None:
        self.reader, self.batch_size, self.seed, self.step = reader, batch_size, seed, step
        self.augments, self.rows, self.width = augments, rows, batch_size // reader.lanes
        self.lanes = range(rows.start // self.width, math.ceil(rows.stop / self.width))
        orders = (shuffled(reader.pieces, reader.limits, seed, step * self.width, lane) for lane in self.lanes)
        self.cursors = [_Cursor(reader.pieces, read_ahead(order)) for order in orders]

    def take(self, batches: int) -> list[Any]:
        """The next batches, as `train_batch` describes them. Each array's shape begins (batches, rows)."""
        return self.finish(self.draw(batches))

    def draw(self, batches: int) -> tuple[range, Arrays]:
        """The next steps, and their examples as they were shuffled."""
        steps, self.step = range(self.step, self.step + batches), self.step + batches
        examples = join(cursor.take(batches * self.width) for cursor in self.cursors)
        if len(self.rows) != self.width:
            lane, row = np.divmod(self.rows, self.width)
            places = ((lane - self.lanes.start) * batches + np.arange(batches)[:, None]) * self.width + row
            examples = cut(examples, places.ravel())
        return steps, examples

    def finish(self, drawn: tuple[range, Arrays]) -> list[Any]:
        """Decodes and encodes them, in any thread."""
        steps, arrays = drawn[0], self.reader.for_devices(drawn[1])
        arrays = keras.tree.map_structure(lambda array: array.reshape(len(steps), -1, *array.shape[1:]), arrays)
        return [*arrays, draw(self.seed, steps, self.batch_size)[:, self.rows]] if self.augments else arrays


def _in_order(pieces: Pieces, split: Split, examples: range = range(sys.maxsize)) -> Iterator[Piece]:
    """A text's windows lie end to end, and a shard's last one reaches back to be whole."""
    passed = 0
    for index in pieces.of(split):
        if passed + (count := sum(pieces.counts(index))) <= examples.start or passed >= examples.stop:
            passed += count
            continue
        for piece in pieces.read(index):
            wanted = piece.examples[max(0, examples.start - passed) : max(0, examples.stop - passed)]
            passed += len(piece.examples)
            yield Piece(piece.rows, np.minimum(wanted + pieces.stride - 1, len(piece) - 1))
            if passed >= examples.stop:
                return


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) >= rows:
        return array[:rows]
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def _scaled(x: np.ndarray) -> np.ndarray:
    return np.asarray(scaled(x))
