"""Models whose answers are known by construction, so that each score can be worked out apart."""

import base64
import io
import math

import keras
import numpy as np
import pytest
from PIL import Image

from support.serving import converted, days, example, from_images, from_rows, from_text, write_records
from tpuline.serving.score import NotComparable, score

WALK = np.random.default_rng(0).integers(-50, 50, 200).cumsum()


def scored(dataset, model):
    return score(dataset.export(model), dataset.bucket, dataset.manifest)


def constant(dataset, outputs, *layers):
    return dataset.model(*layers, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(outputs))


def walk(folder, count=200, **options):
    columns = {"date": days(count), "y": WALK[:count], "noise": np.arange(count) % 5}
    return from_rows(folder, "timeseries", columns, **{"target": "y", "window": 4} | options)


@pytest.fixture(scope="module")
def drifter(tmp_path_factory):
    """It forecasts the last value plus three."""
    series = walk(tmp_path_factory.mktemp("walk")).in_shards_of(7)
    return series, series.export(constant(series, 3 / series.manifest.column("y").std))


def test_a_forecast_is_scored_on_each_test_day_beside_the_last_value(drifter):
    series, model = drifter
    scores, changes = score(model, series.bucket, series.manifest), np.diff(WALK)[-20:]
    np.testing.assert_allclose(scores.losses, (changes - 3) ** 2, atol=1e-3)
    assert (scores.metric, scores.value) == ("rmse", pytest.approx(math.sqrt(np.mean((changes - 3) ** 2))))
    assert scores.baseline == pytest.approx(math.sqrt(np.mean(changes**2)))
    assert scores.figure.forecast.truth == WALK[-20:].tolist()
    assert (
        np.array(scores.figure.forecast.times, "datetime64[s]").astype("datetime64[D]").astype(str).tolist()
        == days(200)[-20:]
    )


def test_an_older_model_is_scored_with_its_own_window_features_and_statistics(drifter, tmp_path):
    other = walk(tmp_path, 100, window=9, features=["y"])
    losses = score(drifter[1], other.bucket, other.manifest).losses
    np.testing.assert_allclose(losses, (np.diff(WALK[:100])[-10:] - 3) ** 2, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"target": "noise"}, {"types": {"noise": "category"}}, {"split": {"test": 0}}], ids=str
)
def test_another_target_another_type_or_no_test_example_gives_no_score(drifter, tmp_path, options):
    other = walk(tmp_path, **options)
    with pytest.raises(NotComparable):
        score(drifter[1], other.bucket, other.manifest)


def test_a_tables_numbers_are_set_beside_the_training_mean(tmp_path):
    table = from_rows(tmp_path, "table", {"n": range(200), "y": WALK}, target="y")
    scores = scored(table, constant(table, 0))
    assert len(scores.losses) == table.manifest.examples["test"]
    assert scores.value == pytest.approx(scores.baseline)
    assert scores.figure.forecast.predicted == [table.manifest.column("y").mean] * len(scores.losses)


@pytest.mark.parametrize("rare", [1, 40])
def test_classes_are_set_beside_the_most_common_one(tmp_path, rare):
    kinds = ["usual" if n % 3 else f"rare{n % rare:02}" for n in range(900)]
    table = from_rows(tmp_path, "table", {"n": range(900), "kind": kinds}, target="kind")
    truth = np.concatenate([columns["kind"] for columns, _ in table.reader().raw("test", 50)])
    scores = scored(table, constant(table, [1] + [0] * rare))
    assert (scores.value, scores.baseline) == pytest.approx([np.mean(truth == b"rare00"), np.mean(truth == b"usual")])
    confusion = scores.figure.confusion
    assert len(confusion.classes) == min(rare + 1, 30)
    assert np.sum(confusion.counts) == len(truth) == table.manifest.examples["test"]
    assert max(confusion.counts[confusion.classes.index("usual")]) == np.sum(truth == b"usual")


def test_a_text_is_scored_on_each_test_character_once(tmp_path):
    letters = "".join(np.random.default_rng(0).choice(list("abé"), 1000, p=[0.6, 0.3, 0.1]))
    text, chances = from_text(tmp_path, letters, window=16), {"a": 0.2, "b": 0.3, "é": 0.5}
    scores = scored(text, constant(text, np.log([*chances.values()]).tolist(), keras.layers.Embedding(3, 2)))
    np.testing.assert_allclose(scores.losses, [-math.log(chances[each]) for each in letters[-100:]], 1e-5)
    frequencies = [(letters[:800].count(each) + 1) / 803 for each in letters[-100:]]
    assert scores.baseline == pytest.approx(-np.log(frequencies).mean())
    assert set(scores.figure.writing.continuation) == set("abé")


def test_a_generator_that_draws_both_kinds_of_image_beats_the_mean_image(tmp_path):
    images = from_images(tmp_path, 60)
    model = images.model()
    shade = keras.layers.Dense(360, kernel_initializer=keras.initializers.Constant(0.25), bias_initializer="zeros")
    layers = [keras.Input((1,)), shade, keras.layers.Rescaling(1, 0.5), keras.layers.Reshape((12, 10, 3))]
    model = keras.Model(model.inputs[0], model.outputs[0])
    model.generator = keras.Sequential(layers)
    scores = scored(images, model)
    noise = 0.5**2 / 12
    assert (scores.value, scores.baseline) == pytest.approx([noise, noise + 0.25**2], rel=0.2)
    assert Image.open(io.BytesIO(base64.b64decode(scores.figure.samples))).size == (80, 96)


def test_a_model_with_no_target_is_scored_on_giving_its_input_back(tmp_path):
    from_images(tmp_path, 60)
    images = converted(tmp_path, "images", tmp_path / "images" / "dark")
    scores = scored(images, keras.Sequential([keras.Input((12, 10, 3)), keras.layers.Rescaling(1, 0.1)]))
    assert (scores.value, scores.baseline) == pytest.approx([0.01, 0.5**2 / 12], rel=0.1)


@pytest.mark.parametrize(("test", "accuracy"), [([1, -1, 1, None, 1, 0], 3 / 4), ([None, -1], 1 / 5)])
def test_only_labelled_records_are_scored(tmp_path, test, accuracy):
    source = {}
    for split, labels in {"train": [0, 1] * 5, "validation": [1, 0, 0, 0, 0], "test": test}.items():
        records = [example(x=[n / 2], **({} if y is None else {"y": [y]})) for n, y in enumerate(labels)]
        source[split] = write_records(tmp_path / split, records, "ZLIB")
    dataset = converted(tmp_path, "tfrecords", source, target="y")
    ones = [float(label == "1") for label in dataset.manifest.column("y").vocabulary]
    assert scored(dataset, constant(dataset, ones)).value == pytest.approx(accuracy)
