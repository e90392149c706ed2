"""Random changes to training images. They are made on the host, since a TPU has no kernel for them."""

import numpy as np
import tensorflow as tf

from tpuline.job.augment import Augment


def augmented(images: tf.Tensor, settings: Augment, seed: int, steps: range) -> tf.Tensor:
    """The batches of these steps, end to end. Each one's changes follow from the seed and its step alone."""
    count, height, width, _ = images.shape
    draws = [np.random.default_rng([seed, step, 1]).uniform(-1, 1, (5, count // len(steps))) for step in steps]
    flip, turn, zoom, across, down = np.hstack(draws)
    mirror = np.where(settings.flip & (flip > 0), -1, 1)
    angle, scale = np.radians(turn * settings.rotate), 1 + zoom * settings.zoom
    cos, sin = np.cos(angle) / scale, np.sin(angle) / scale
    # Each transform says where an output pixel comes from, about the image's centre.
    x, y = (width - 1) / 2, (height - 1) / 2
    rows = [
        *(mirror * cos, -sin, x - mirror * cos * x + sin * y + across * settings.shift * width),
        *(mirror * sin, cos, y - mirror * sin * x - cos * y + down * settings.shift * height),
        *np.zeros((2, count)),
    ]
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=np.stack(rows, axis=1, dtype=np.float32),
        output_shape=[height, width],
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
