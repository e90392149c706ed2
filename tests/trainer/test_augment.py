import numpy as np
import pytest
import tensorflow as tf

from tpuline.job.augment import Augment
from tpuline.trainer.augment import augmented


def moved_spot(**settings):
    """Where a spot 8 pixels right of the centre goes, in 200 draws, as a complex number from the centre."""
    images = np.zeros((200, 31, 41, 1), np.float32)
    images[:, 14:17, 27:30] = 1
    weights = augmented(tf.constant(images), Augment(**settings), 0, range(4)).numpy()[..., 0]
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
