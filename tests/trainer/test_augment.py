import numpy as np
import pytest
import tensorflow as tf

from tpuline.job.augment import Augment
from tpuline.trainer.augment import augmented, draw


def moved_spot(**settings):
    """Where a spot 8 pixels right of the centre goes, in 200 draws, as a complex number from the centre."""
    images = np.zeros((200, 31, 41, 1), np.uint8)
    images[:, 14:17, 27:30] = 255
    weights = augmented(tf.constant(images), tf.constant(draw(0, range(1), 200)[0]), Augment(**settings)).numpy()[
        ..., 0
    ]
    rows, columns = np.mgrid[-15:16, -20:21]
    return (weights * (columns + 1j * rows)).sum(axis=(1, 2)) / weights.sum(axis=(1, 2))


def test_no_settings_change_nothing():
    np.testing.assert_allclose(moved_spot(), 8)


def test_about_half_are_mirrored():
    places = moved_spot(flip=True)
    assert set(places.round(4)) == {8, -8}
    assert 0.4 < (places.real < 0).mean() < 0.6


@pytest.mark.parametrize(
    ("settings", "measure", "low", "high"),
    [
        ({"rotate": 30}, lambda places: np.angle(places, deg=True), -30, 30),
        ({"rotate": 30}, np.abs, 8, 8),
        ({"zoom": 0.25}, np.real, 6, 10),
        ({"shift": 0.2}, np.real, 8 - 8.2, 8 + 8.2),
        ({"shift": 0.2}, np.imag, -6.2, 6.2),
    ],
)
def test_each_change_spans_its_stated_range(settings, measure, low, high):
    values = measure(moved_spot(**settings))
    assert [values.min(), values.max()] == pytest.approx([low, high], abs=0.1 + (high - low) / 30)


@pytest.mark.parametrize("rotate", [0, 25])
def test_colour_images_change_as_tensorflows_own_bilinear_transform_changes_them(rotate):
    images, draws = np.random.default_rng(0).integers(0, 256, (6, 9, 13, 3), np.uint8), draw(3, range(1), 6)[0]
    _, turn, zoom, across, down = draws.T
    cos, sin = (wave(np.radians(turn * rotate)) / (1 + 0.3 * zoom) for wave in (np.cos, np.sin))
    x, y = 6 - 6 * cos + 4 * sin + 0.2 * 13 * across, 4 - 6 * sin - 4 * cos + 0.2 * 9 * down
    wanted = tf.raw_ops.ImageProjectiveTransformV3(
        images=images / np.float32(255),
        transforms=np.stack([cos, -sin, x, sin, cos, y, 0 * x, 0 * x], axis=1),
        output_shape=[9, 13],
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
    changed = augmented(tf.constant(images), tf.constant(draws), Augment(rotate=rotate, zoom=0.3, shift=0.2))
    np.testing.assert_allclose(changed, wanted, atol=1e-5)
