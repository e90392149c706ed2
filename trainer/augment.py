"""Random changes to training images. The host draws the numbers, and the device changes a whole batch at once."""

import math
from typing import Any

import numpy as np
from keras import ops

from tpuline.job.augment import Augment
from tpuline.models.preprocessing.preprocess import scaled

DRAWS = 5


def draw(seed: int, steps: range, batch_size: int) -> np.ndarray:
    """By step and image, numbers from -1 to 1 that follow from the seed and the step alone."""
    each = [np.random.default_rng([seed, step, 1]).uniform(-1, 1, (DRAWS, batch_size)).T for step in steps]
    return np.stack(each, dtype=np.float32)


def augmented(images: Any, draws: Any, settings: Augment) -> Any:
    """From bytes to changed images, scaled. An edge's pixels fill what comes into view."""
    flip, turn, zoom, across, down = (ops.reshape(each, (-1, 1, 1)) for each in ops.unstack(draws, axis=1))
    if settings.flip:
        images = ops.where(flip[..., None] > 0, ops.flip(images, axis=2), images)
    if not (settings.rotate or settings.zoom or settings.shift):
        return scaled(images)
    _, height, width, _ = images.shape
    angle, scale = turn * math.radians(settings.rotate), 1 + zoom * settings.zoom
    cos, sin = ops.cos(angle) / scale, ops.sin(angle) / scale
    # Where each new pixel comes from, about the image's centre.
    x, y = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in (width, height))
    columns = cos * x + (width - 1) / 2 + across * settings.shift * width
    rows = cos * y + (height - 1) / 2 + down * settings.shift * height
    if not settings.rotate:
        return _stretched(scaled(images), rows[:, 0], columns[:, 0])
    return _sampled(images, ops.swapaxes(rows, 1, 2) + sin * x, columns - sin * y[:, None])


def _stretched(images: Any, rows: Any, columns: Any) -> Any:
    """Each axis by itself is a matrix product, which suits a TPU far better than looking pixels up."""

    def weights(places: Any) -> Any:
        side = places.shape[1]
        return ops.relu(1 - ops.abs(ops.clip(places, 0, side - 1)[..., None] - np.arange(side, dtype=np.float32)))

    return ops.einsum("bxw,bywc->byxc", weights(columns), ops.einsum("byh,bhwc->bywc", weights(rows), images))


def _sampled(images: Any, rows: Any, columns: Any) -> Any:
    """Bilinear. A pixel's channels are packed in one number, since a TPU pads a short last axis to 128."""
    count, height, width, channels = images.shape
    places = [256**channel for channel in range(channels)]
    pixels = ops.reshape(ops.sum(ops.cast(images, "int32") * np.array(places, np.int32), axis=-1), (count, -1))
    rows, columns = ops.clip(rows, 0, height - 1), ops.clip(columns, 0, width - 1)
    top, left = ops.floor(rows), ops.floor(columns)
    sums = [0.0] * channels
    for row, above in (top, top + 1 - rows), (ops.minimum(top + 1, height - 1), rows - top):
        for column, beside in (left, left + 1 - columns), (ops.minimum(left + 1, width - 1), columns - left):
            index = ops.reshape(ops.cast(row, "int32") * width + ops.cast(column, "int32"), (count, -1))
            found = ops.reshape(ops.take_along_axis(pixels, index, axis=1), (count, height, width))
            for channel in range(channels):
                value = ops.bitwise_and(ops.right_shift(found, 8 * channel), 255)
                sums[channel] += ops.cast(value, "float32") * above * beside
    return ops.stack(sums, axis=-1) / 255
