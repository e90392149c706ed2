import keras
import numpy as np
import pytest

from tpuline.job.errors import TpulineError
from tpuline.models.weights import FORMAT_KEY, by_path, fresh_names, load_weights, write_arrays


def towers(*names, width=2):
    with fresh_names():
        x = keras.Input((2,))
        return keras.Model(x, keras.layers.Dense(1)(sum(keras.layers.Dense(width, name=name)(x) for name in names)))


def saved(model, file):
    write_arrays(file, ((path, weight.numpy()) for path, weight in by_path(model.weights).items()))
    return file


def test_weights_find_their_layers_by_path_in_any_order_and_after_other_models(tmp_path):
    first, second = towers("left", "right"), towers("right", "left")
    load_weights(second, saved(first, tmp_path / "weights.npz"))
    np.testing.assert_equal(second.get_layer("left").get_weights(), first.get_layer("left").get_weights())
    np.testing.assert_allclose(second(np.ones((1, 2))), first(np.ones((1, 2))))


def test_weights_of_one_path_stay_apart():
    assert list(by_path([keras.Variable(0.0, name="w"), keras.Variable(1.0, name="w")])) == ["w", "w#2"]


def test_weights_stored_by_position_still_load(tmp_path):
    first, second = towers("left"), towers("left")
    np.savez(tmp_path / "weights.npz", *first.get_weights())
    load_weights(second, tmp_path / "weights.npz")
    np.testing.assert_equal(second.get_weights(), first.get_weights())


@pytest.mark.parametrize(
    ("names", "width", "message"),
    [
        (["left"], 3, r"'left/kernel': it was saved as \(2, 2\), and is now \(2, 3\)"),
        (["other"], 2, "'left/kernel': the model has no such weight"),
        (["left", "right"], 2, "'right/kernel': it was not saved"),
    ],
)
def test_the_first_weight_that_differs_is_named(tmp_path, names, width, message):
    with pytest.raises(TpulineError, match=message):
        load_weights(towers(*names, width=width), saved(towers("left"), tmp_path / "weights.npz"))


def test_a_newer_format_is_refused(tmp_path):
    np.savez(tmp_path / "weights.npz", **{FORMAT_KEY: 3})
    with pytest.raises(TpulineError, match="Upgrade tpuline"):
        load_weights(towers("left"), tmp_path / "weights.npz")
