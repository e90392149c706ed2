import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.serving import days, encoded, from_images, from_rows
from tpuline.job.documents.manifest import ONE_HOT_CATEGORIES
from tpuline.models.preprocessing.preprocess import hashed_words
from tpuline.models.spec import DAY, INPUT
from tpuline.models.tasks import task_of

ALL_TRAIN = {"validation": 0, "test": 0}


def encode(dataset, **columns):
    raw = {name: tf.constant(np.array(values)) for name, values in columns.items()}
    preprocessor = task_of(dataset.manifest).preprocessor
    return preprocessor.widen(preprocessor.encode(raw))[INPUT].numpy()


def test_large_numbers_one_apart_stay_apart_in_inputs_and_targets(tmp_path):
    columns = {"n": [1_700_000_000 + n for n in range(40)], "y": [1_800_000_000 + n for n in range(40)]}
    table = from_rows(tmp_path, "table", columns, target="y", split=ALL_TRAIN)
    reader = table.reader()
    x, y, _ = next(reader.evaluation("train", 40))
    assert len(set(x.flat)) == len(set(y.flat)) == 40
    assert sorted(reader.task.to_target_units(y[:, 0], None).numpy()) == pytest.approx(columns["y"], abs=1e-4)


def test_what_is_missing_unknown_or_constant_becomes_zero(tmp_path):
    columns = {"n": [1.0, 3.0] * 10, "same": [7] * 20, "kind": ["a", "b"] * 10, "y": np.arange(20) / 3}
    table = from_rows(tmp_path, "table", columns, target="y", split=ALL_TRAIN)
    inputs = encode(table, n=[3, np.nan, np.inf], same=[7.0, 7.0, np.nan], kind=["b", "", "new"])
    assert inputs.tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_every_shade_of_gray_survives_decoding(tmp_path):
    shades = np.arange(256, dtype=np.uint8).reshape(16, 16)
    images = from_images(tmp_path, 5, size=(16, 16), channels=1)
    decoded = task_of(images.manifest).preprocessor.encode({"image": tf.constant([encoded(shades)])})[INPUT]
    np.testing.assert_array_equal(decoded[0, ..., 0], shades)


def test_only_the_most_common_categories_get_an_input(tmp_path):
    kinds = [f"rare{n}" for n in range(150)] + ["usual"] * 200
    table = from_rows(tmp_path, "table", {"kind": kinds, "y": np.arange(350) / 3}, target="y", split=ALL_TRAIN)
    assert task_of(table.manifest).spec.input_shape == (ONE_HOT_CATEGORIES,)
    assert encode(table, kind=["usual", "rare99"]).sum(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(("count", "width"), [(6, 2), (100, 4), (500, 6)])
def test_a_date_shows_only_the_cycles_that_training_spans(tmp_path, count, width):
    columns = {"date": days(count), "y": np.arange(count) / 3}
    series = from_rows(tmp_path, "timeseries", columns, target="y", features=["date"], window=2, split=ALL_TRAIN)
    now, next_day, in_400_years = encode(series, date=[1.6e9, 1.6e9 + DAY, 1.6e9 + 146_097 * DAY])
    assert now.shape == (width,)
    np.testing.assert_allclose(now, in_400_years, atol=1e-5)
    assert np.allclose(now, next_day, atol=1e-5) == (width == 2)


def test_a_forecast_is_a_step_from_the_newest_known_value_and_converts_back(tmp_path):
    series = from_rows(tmp_path, "timeseries", {"y": np.arange(30) / 3}, target="y", window=3)
    task, target = task_of(series.manifest), series.manifest.column("y")
    number = st.floats(-1e3, 1e3)

    @given(st.lists(st.none() | number, min_size=3, max_size=3), number)
    def converts(history, value):
        origin = [target.mean, *(each for each in history if each is not None)][-1]
        window = np.array([history], np.float64)
        step = task.targets({}, np.column_stack([window, [value]]))["y"][:, 0]
        assert float(step[0]) == pytest.approx((value - origin) / target.std, abs=1e-3)
        assert float(task.to_target_units(step, window)[0]) == pytest.approx(value, abs=1e-3)

    converts()


def test_hashed_words_ignore_case_order_and_repeats_and_split_a_script_with_no_spaces():
    texts = ["Free ÉNTRY now!", "now free free éntry !", "", "今天好", "好天今", "see you later"]
    rows = hashed_words(tf.constant(texts)).numpy()
    assert np.count_nonzero(rows, axis=1).tolist() == [4, 4, 0, 3, 3, 3]
    np.testing.assert_allclose([rows[0] @ rows[1], rows[3] @ rows[4], rows[0] @ rows[5]], [1, 1, 0], atol=1e-6)
