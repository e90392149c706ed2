"""Moves bytes between Arrow arrays and NumPy, a column at a time."""

from collections.abc import Sequence
from io import BytesIO
from itertools import islice

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Piece = tuple[pa.BinaryArray, np.ndarray]
"""Some byte strings, and for each row the index of its own."""


def binary(offsets: np.ndarray, data: object) -> pa.BinaryArray:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def fixed(rows: np.ndarray) -> pa.BinaryArray:
    """The bytes of each row."""
    return binary(np.arange(len(rows) + 1, dtype=np.int32) * rows[:1].nbytes, rows.view(np.uint8))


def offsets_of(values: pa.BinaryArray) -> np.ndarray:
    return np.frombuffer(values.buffers()[1], np.int32)[values.offset : values.offset + len(values) + 1]


def bytes_of(values: pa.BinaryArray) -> np.ndarray:
    """The values end to end, with no copy."""
    offsets = offsets_of(values)
    return np.frombuffer(values.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]


def numbers_of(values: pa.Array) -> np.ndarray:
    """With zero for null, and times in Unix seconds. Vectors are rows of a matrix."""
    if pa.types.is_fixed_size_list(values.type):
        return numbers_of(values.values).reshape(-1, values.type.list_size)[values.offset :][: len(values)]
    if pa.types.is_timestamp(values.type):
        return numbers_of(values.view(pa.int64())) // 10**6
    return (values.fill_null(0) if values.null_count else values).to_numpy()


def floats_of(values: pa.Array) -> np.ndarray:
    """As float64, with NaN for null. Times keep their fractions of a second."""
    timed = pa.types.is_timestamp(values.type)
    numbers = numbers_of(values.view(pa.int64())) / 10**6 if timed else numbers_of(values).astype(np.float64)
    numbers[absent(values)] = np.nan
    return numbers


def array_of(numbers: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """The reverse of `numbers_of`."""
    if numbers.ndim == 1:
        return pa.array(numbers, mask=missing)
    mask = None if missing is None else pa.array(missing)
    return pa.FixedSizeListArray.from_arrays(pa.array(numbers.ravel()), numbers.shape[1], mask=mask)


def absent(values: pa.Array) -> np.ndarray:
    return values.is_null().to_numpy(False) if values.null_count else np.zeros(len(values), bool)


def unread(cells: pa.Array, values: pa.Array) -> np.ndarray:
    """Which cells hold something, and gave no value."""
    return absent(values) & ~absent(cells)


def checksums_of(values: pa.BinaryArray, head: int = 0, tail: int = 0) -> np.ndarray:
    """The CRC-32C of each value, less so many bytes at its ends."""
    # Reading is the quickest way that Python has to make many `bytes`. Every second read is what lies between two.
    sizes = np.full(2 * len(values), tail + head)
    sizes[:1], sizes[1::2] = head, np.diff(offsets_of(values)) - head - tail
    parts = islice(map(BytesIO(bytes_of(values).data).read, sizes.tolist()), 1, None, 2)
    return np.fromiter(map(google_crc32c.value, parts), np.uint32, len(values))


def lengths_of(piece: Piece) -> np.ndarray:
    return np.diff(offsets_of(piece[0])).take(piece[1])


def joined(pieces: Sequence[Piece]) -> pa.BinaryArray:
    """Each row's pieces, end to end. One `take` copies them all in order, and so joins them."""
    indices = np.empty((len(pieces), len(pieces[0][1])), np.int32)
    start = 0
    for row, (values, chosen) in zip(indices, pieces, strict=True):
        np.add(chosen, start, out=row, casting="unsafe")
        start += len(values)
    pool = pa.concat_arrays([values for values, _ in pieces])
    taken = pc.take(pool, indices.T.ravel(), boundscheck=False)
    return binary(offsets_of(taken)[:: len(pieces)], taken.buffers()[2])


def texts_of(values: pa.Array) -> Piece:
    """Text or bytes, dictionary-encoded or not. A null is empty."""
    if not pa.types.is_dictionary(values.type):
        return (values.fill_null("") if values.null_count else values).cast(pa.binary()), np.arange(len(values))
    texts = pa.concat_arrays([values.dictionary.cast(pa.binary()), pa.array([b""])])
    return texts, values.indices.fill_null(len(texts) - 1).to_numpy()
