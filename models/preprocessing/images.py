"""Conversion's treatment of an image file, as TensorFlow ops, so that an export sees the pixels that training saw."""

import os
from functools import partial

import tensorflow as tf

from tpuline.job.documents.manifest import JPEG_QUALITY, Shape
from tpuline.models.preprocessing.viewing import as_viewed, is_sideways, orientation, upright

REDUCTIONS = (1, 2, 4, 8)
LUMA = (19595, 38470, 7471)
"""Pillow's, in 16 bits."""
WEIGHT_BITS = 22


def as_converted(files: tf.Tensor, shape: Shape) -> tf.Tensor:
    """What `data.pixels.normalised` would make of each file, decoded."""

    def pixels(file: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.io.is_jpeg(file), partial(_jpeg, file, shape), partial(_lossless, file, shape))

    images = tf.map_fn(pixels, files, fn_output_signature=tf.uint8, parallel_iterations=4 * (os.cpu_count() or 1))
    return tf.ensure_shape(images, [None, *shape])


def _jpeg(file: tf.Tensor, shape: Shape) -> tf.Tensor:
    found, turn = tf.image.extract_jpeg_shape(file), orientation(file)

    def stored_anew() -> tf.Tensor:
        decode = partial(tf.io.decode_jpeg, file, shape[2], dct_method="INTEGER_ACCURATE")
        size = tf.where(is_sideways(turn), shape[1::-1], shape[:2])
        halvings = tf.reduce_sum(tf.cast(tf.reduce_min(found[:2] // size) >= REDUCTIONS[1:], tf.int32))
        image = tf.switch_case(halvings, [partial(decode, ratio=ratio) for ratio in REDUCTIONS])
        return tf.io.encode_jpeg(_resized(upright(image, turn), shape), quality=JPEG_QUALITY)

    stored = tf.cond(tf.reduce_all(found == shape) & (turn == 1), lambda: file, stored_anew)
    return _in_channels(tf.io.decode_jpeg(stored, 3), shape)


def _lossless(file: tf.Tensor, shape: Shape) -> tf.Tensor:
    image = _in_channels(as_viewed(file), shape)
    return tf.cond(tf.reduce_all(tf.shape(image) == shape), lambda: image, lambda: _resized(image, shape))


def _in_channels(image: tf.Tensor, shape: Shape) -> tf.Tensor:
    if shape[2] == 3:
        return image
    return tf.cast((tf.reduce_sum(tf.cast(image, tf.int32) * LUMA, -1, keepdims=True) + 2**15) // 2**16, tf.uint8)


def _resized(image: tf.Tensor, shape: Shape) -> tf.Tensor:
    def in_turn(first: int, second: int) -> tf.Tensor:
        return _stretched(_stretched(image, first, shape[first]), second, shape[second])

    # Pillow rounds between the two passes, and begins with the height where that saves it work.
    rows, columns = tf.unstack(tf.shape(image)[:2] - shape[:2])
    height_first = rows > tf.maximum(2 * columns, 0)
    return tf.ensure_shape(tf.cond(height_first, partial(in_turn, 0, 1), partial(in_turn, 1, 0)), shape)


def _stretched(image: tf.Tensor, axis: int, size: int) -> tf.Tensor:
    """Pillow's bilinear filter, in its whole numbers: a JPEG's encoder would magnify any other rounding."""
    length = tf.cast(tf.shape(image)[axis], tf.float64)
    reach, centres = tf.maximum(length / size, 1), (tf.range(size, dtype=tf.float64) + 0.5) * (length / size)
    sources = tf.maximum(tf.floor(centres - reach + 0.5), 0) + tf.range(2 * tf.math.ceil(reach) + 1)[:, None]
    weights = tf.maximum(1 - tf.abs(sources - centres + 0.5) / reach, 0) * tf.cast(sources < length, tf.float64)
    weights = tf.cast(weights / tf.reduce_sum(weights, 0) * 2**WEIGHT_BITS + 0.5, tf.int32)
    sources = tf.cast(tf.minimum(sources, length - 1), tf.int32)

    def part(tap: tf.Tensor | int) -> tf.Tensor:
        share = tf.reshape(weights[tap], [size, *[1] * (2 - axis)])
        return tf.cast(tf.gather(image, sources[tap], axis=axis), tf.int32) * share

    total = tf.foldl(lambda total, tap: total + part(tap), tf.range(1, tf.shape(sources)[0]), part(0))
    return tf.saturate_cast((total + 2 ** (WEIGHT_BITS - 1)) // 2**WEIGHT_BITS, tf.uint8)
