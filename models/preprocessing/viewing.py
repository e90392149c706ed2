"""An image file as a viewer shows it, in TensorFlow's ops: upright by its EXIF tag, and on white."""

from collections.abc import Callable, Mapping
from functools import partial

import tensorflow as tf

EXIF_MARK = b"Exif\0\0"
ORIENTATION = 0x0112
SIDEWAYS, MIRRORED, UPSIDE_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
"""The orientations for which an image is transposed, and then flipped in each way."""
NOWHERE = 2**40

Part = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From where a part of a file begins: where its EXIF data does, or else 0, and where the next part does."""


def as_viewed(file: tf.Tensor) -> tf.Tensor:
    return upright(on_white(file), orientation(file))


def is_sideways(turn: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(turn == _int(SIDEWAYS))


def upright(image: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    flips = [tf.reduce_any(turn == _int(each)) for each in (UPSIDE_DOWN, MIRRORED)]
    turned = tf.transpose(image, tf.where(is_sideways(turn), [1, 0, 2], [0, 1, 2]))
    return tf.ensure_shape(tf.reverse(turned, tf.where(flips)[:, 0]), [None, None, image.shape[-1]])


def orientation(file: tf.Tensor) -> tf.Tensor:
    """1 where the file says nothing."""

    def segment(at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        marker = _number(file, at, 2)
        found = (marker == 0xFFE1) & (_text(file, at + 4, 6) == EXIF_MARK)
        following = tf.where(marker == 0xFFFF, at + 1, at + 2 + _number(file, at + 2, 2))
        return tf.where(found, at + 4, 0), tf.where((marker == 0xFFDA) | (marker < 0xFF00), _int(NOWHERE), following)

    def png_chunk(at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.where(_text(file, at + 4, 4) == b"eXIf", at + 8, 0), at + 12 + _number(file, at, 4)

    def webp_chunk(at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size = _number(file, at + 4, 4, little=True)
        return tf.where(_text(file, at, 4) == b"EXIF", at + 8, 0), at + 8 + size + size % 2

    forms = {b"\xff\xd8": (2, segment), b"\x89PNG": (8, png_chunk), b"RIFF": (12, webp_chunk)}
    searches = {mark: partial(_search, file, *form) for mark, form in forms.items()}
    start = _by_format(file, searches, lambda: _int(0))
    return tf.cond(start > 0, lambda: _orientation_tag(file, start), lambda: _int(1))


def on_white(file: tf.Tensor) -> tf.Tensor:
    """In colour, and in 8 bits."""
    forms = {b"\x89PNG": lambda: _png(file), b"GIF8": lambda: _gif(file), b"BM": lambda: _bmp(file)}
    forms[b"RIFF"] = lambda: _blended(_decoded(file, 0))
    return tf.ensure_shape(_by_format(file, forms, lambda: _decoded(file, 3)), [None, None, 3])


def _png(file: tf.Tensor) -> tf.Tensor:
    def deep_gray() -> tf.Tensor:
        levels = tf.cast(tf.io.decode_png(file, 4, tf.uint16), tf.float32)
        return tf.cast(tf.round(levels * (255 / 65535)), tf.uint8)

    return _blended(tf.cond(_text(file, 24, 2) == b"\x10\x00", deep_gray, lambda: tf.io.decode_png(file, 4)))


def _bmp(file: tf.Tensor) -> tf.Tensor:
    """A fourth byte is its opacity only where the header gives it a mask."""
    header, compression, mask = (_number(file, at, 4, little=True) for at in (14, 30, 66))
    masked = (header >= 56) & (compression == 3) & (mask > 0)
    return tf.cond(masked, lambda: _blended(_decoded(file, 0)), lambda: _decoded(file, 3))


def _gif(file: tf.Tensor) -> tf.Tensor:
    """TensorFlow makes a transparent pixel black. So it is the one that stays black when all the colours are white."""

    def palette_bytes(flags: tf.Tensor) -> tf.Tensor:
        return flags // 128 * 3 * 2 ** (flags % 8 + 1)

    def past_extension(at: tf.Tensor) -> list[tf.Tensor]:
        blocks = tf.while_loop(
            lambda at: _number(file, at, 1) > 0, lambda at: [at + 1 + _number(file, at, 1)], [at + 2]
        )
        return [blocks[0] + 1]

    shared = palette_bytes(_number(file, 10, 1))
    (frame,) = tf.while_loop(lambda at: _text(file, at, 1) == b"!", past_extension, [13 + shared])
    own = palette_bytes(_number(file, frame + 9, 1))
    start, size = tf.where(own > 0, frame + 10, 13), tf.where(own > 0, own, shared)
    white = _text(file, 0, start) + _text(tf.constant(b"\xff" * 768), 0, size) + _text(file, start + size, NOWHERE)
    return tf.where(_decoded(white, 3) == 0, tf.constant(255, tf.uint8), _decoded(file, 3))


def _decoded(file: tf.Tensor, channels: int) -> tf.Tensor:
    return tf.ensure_shape(tf.io.decode_image(file, channels, expand_animations=False), [None, None, None])


def _blended(image: tf.Tensor) -> tf.Tensor:
    """With Pillow's rounding."""

    def blend() -> tf.Tensor:
        levels = tf.cast(image, tf.int32)
        total = levels[..., :3] * levels[..., 3:] + 255 * (255 - levels[..., 3:]) + 128
        return tf.cast((total // 256 + total) // 256, tf.uint8)

    return tf.cond(tf.reduce_min(image[..., 3:]) < 255, blend, lambda: image[..., :3])


def _orientation_tag(file: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    start = tf.where(_text(file, start, 6) == EXIF_MARK, start + 6, start)
    little = _text(file, start, 2) == b"II"
    directory = start + _number(file, start + 4, 4, little)
    entries = directory + 2 + 12 * tf.range(_number(file, directory, 2, little))
    values = tf.where(
        _number(file, entries + 2, 2, little) == 4, *(_number(file, entries + 8, size, little) for size in (4, 2))
    )
    return tf.concat([values[_number(file, entries, 2, little) == ORIENTATION], [1]], 0)[0]


def _search(file: tf.Tensor, first: int, part: Part) -> tf.Tensor:
    end = tf.cast(tf.strings.length(file), tf.int64)
    return tf.while_loop(lambda found, at: (found == 0) & (at < end), lambda _, at: part(at), (_int(0), _int(first)))[0]


def _by_format(
    file: tf.Tensor, forms: Mapping[bytes, Callable[[], tf.Tensor]], other: Callable[[], tf.Tensor]
) -> tf.Tensor:
    fits = [*(_text(file, 0, len(mark)) == mark for mark in forms), True]
    return tf.switch_case(tf.argmax(tf.cast(fits, tf.int32), output_type=tf.int32), [*forms.values(), other])


def _text(file: tf.Tensor, at: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """Empty past the file's end."""
    at = tf.minimum(_int(at), tf.cast(tf.strings.length(file), tf.int64))
    return tf.strings.substr(file, at, _int(size) + 0 * at)


def _number(file: tf.Tensor, at: tf.Tensor | int, size: int, little: tf.Tensor | bool = False) -> tf.Tensor:
    digits = tf.cast(tf.io.decode_raw(_text(file, at, size), tf.uint8, fixed_length=size), tf.int64)
    weights = [256**place for place in range(size)]
    return tf.reduce_sum(digits * tf.where(little, _int(weights), _int(weights[::-1])), axis=-1)


def _int(value: object) -> tf.Tensor:
    return tf.convert_to_tensor(value, tf.int64)
