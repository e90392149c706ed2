"""A dataset as batches: shuffled without end for training, and in order, each example once, for scoring."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.augment import Augment
from tpuline.job.errors import BadInput
from tpuline.job.manifest import Manifest, Split
from tpuline.trainer.augment import augmented
from tpuline.trainer.input.cache import ShardCache
from tpuline.trainer.input.order import Limits, read_ahead, shuffled
from tpuline.trainer.input.pieces import TRUTH, Arrays, Piece, Pieces, join, length, record_bytes
from tpuline.trainer.preprocess import HOST, Preprocessor, Raw
from tpuline.trainer.spec import describe

CHUNK_BYTES = 8 * 2**20
ENCODED = "encoded"


class Reader:
    """It reads ahead into the folder `cache`: close it before removing that."""

    def __init__(self, bucket: Bucket, manifest: Manifest, cache: Path, limits: Limits | None = None) -> None:
        self.manifest, self.spec, self.limits = manifest, describe(manifest), limits or Limits()
        self.cache = ShardCache(bucket, layout.dataset(manifest.digest), cache, self.limits.cache_bytes)
        self.preprocessor = Preprocessor(manifest)
        # With the truth and the example's place, 8 bytes each. A text has neither for each character.
        row_bytes = self.preprocessor.row_bytes + (0 if manifest.task == "language" else 16)
        self.pieces = self._pieces(lambda raw: {ENCODED: self.preprocessor.encode(raw)}, row_bytes)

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

    def training(self, batch_size: int, seed: int, step: int = 0, augment: Augment | None = None) -> "Feed":
        """The batches from this step on: the same ones, whichever step it starts from."""
        if augment and not self.manifest.image_shape:
            raise BadInput("train.augment changes images, and this data holds none. Remove the key.")
        self.steps_per_epoch(batch_size)
        cursor = _Cursor(self.pieces, read_ahead(shuffled(self.pieces, self.limits, seed, step * batch_size)))
        return Feed(self, cursor, batch_size, seed, step, augment)

    def evaluation(self, split: Split, batch_size: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Inputs, targets and weights. Rows of zeros, whose weight is zero, fill the last batch."""
        size = batch_size * max(1, CHUNK_BYTES // (4 * math.prod(self.spec.input_shape) * batch_size))
        cursor = _Cursor(self.pieces, _in_order(self.pieces, split))
        while chunk := cursor.take(size):
            arrays = [*self.for_model(chunk), np.ones(length(chunk), np.float32)]
            padded = [np.pad(each, [(0, -len(each) % batch_size)] + [(0, 0)] * (each.ndim - 1)) for each in arrays]
            yield from zip(*(np.split(each, len(each) // batch_size) for each in padded), strict=True)

    def raw(self, split: Split, batch_size: int) -> Iterator[tuple[Arrays, np.ndarray]]:
        """Columns as they were stored. Each window has one more row, the one to predict.

        With them comes how many targets each example adds: for a text, all but what its last window repeats.
        """
        pieces = self._pieces(lambda raw: {f"raw {name}": raw[name] for name in raw}, record_bytes(self.manifest))
        for piece in _in_order(pieces, split):
            added = np.diff(piece.examples, prepend=pieces.window - 1) if pieces.text else np.ones(len(piece.examples))
            for first in range(0, len(piece.examples), batch_size):
                rows = pieces.gather(piece.rows, piece.examples[first : first + batch_size])
                columns = {name.removeprefix("raw "): values for name, values in rows.items() if name != TRUTH}
                yield columns, added[first : first + batch_size]

    def for_model(
        self, examples: Arrays, change: Callable[[tf.Tensor], tf.Tensor] = lambda x: x
    ) -> tuple[np.ndarray, np.ndarray]:
        encoded, windows = examples[ENCODED], bool(self.manifest.window)
        with tf.device(HOST):
            x = np.asarray(change(self._widen(tf.constant(encoded[:, :-1] if windows else encoded))))
            if self.spec.task == "regression":
                values, history = (
                    (examples[TRUTH][:, -1], examples[TRUTH][:, :-1]) if windows else (examples[TRUTH], None)
                )
                return x, self.preprocessor.to_model_units(values, history).numpy()[:, None]
        if self.spec.task == "language":
            return x, encoded[:, 1:]
        return x, examples.get(TRUTH, np.zeros(len(x))).astype(np.int32)

    @cached_property
    def _widen(self) -> Callable[[tf.Tensor], tf.Tensor]:
        dtype = tf.uint8 if self.manifest.image_shape else self.spec.input_dtype
        encoded = tf.TensorSpec([None] * (1 + len(self.spec.input_shape)), dtype)
        return tf.function(self.preprocessor.widen, autograph=False).get_concrete_function(encoded)

    def _pieces(self, prepare: Callable[[Raw], Raw], row_bytes: int) -> Pieces:
        manifest, target = self.manifest, self.preprocessor.target
        time = manifest.column(manifest.time) if manifest.time else None
        columns = {column.name: column for column in (*self.preprocessor.inputs, target, time) if column}

        def with_truth(raw: Raw) -> Raw:
            return {**prepare(raw), **({TRUTH: self.preprocessor.truth(raw)} if target else {})}

        return Pieces(manifest, self.cache, list(columns.values()), with_truth, row_bytes, self.limits.piece_bytes)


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
    def __init__(
        self, reader: Reader, cursor: _Cursor, batch_size: int, seed: int, step: int, augment: Augment | None
    ) -> None:
        self.reader, self.cursor, self.batch_size = reader, cursor, batch_size
        self.seed, self.step, self.augment = seed, step, augment

    def take(self, batches: int) -> list[np.ndarray]:
        """The next inputs and targets, each of shape (batches, batch size, ...)."""
        steps, self.step = range(self.step, self.step + batches), self.step + batches
        arrays = self.reader.for_model(
            self.cursor.take(batches * self.batch_size),
            lambda x: augmented(x, self.augment, self.seed, steps) if self.augment else x,
        )
        return [array.reshape(batches, self.batch_size, *array.shape[1:]) for array in arrays]


def _in_order(pieces: Pieces, split: Split) -> Iterator[Piece]:
    """A text's windows lie end to end, and a shard's last one reaches back to be whole."""
    for index in pieces.of(split):
        for piece in pieces.read(index):
            yield Piece(piece.rows, np.minimum(piece.examples + pieces.stride - 1, len(piece) - 1))
