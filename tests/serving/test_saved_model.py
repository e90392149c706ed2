import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from support.serving import days, encoded, from_images, from_rows, from_text
from tpuline import read_spec
from tpuline.job.errors import BadInput
from tpuline.models.layers.rnn import HoistedLSTM, HoistedSimpleRNN
from tpuline.models.tasks import task_of
from tpuline.serving.served import Served

WITHOUT_TPULINE = """
import json, sys
sys.modules.update(tpuline=None, jax=None, pandas=None, scipy=None, sklearn=None, matplotlib=None)
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
print(json.dumps(model.serve(json.loads(sys.argv[2]))["prediction"].numpy().tolist()))
import keras
print(type(keras.saving.load_model(sys.argv[1] + "/model.keras").layers[0]).__module__)
"""
NAMES = ["Max temp (°C)", "max temp [c]", "2nd", "class", "self", "風"]


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    random = np.random.default_rng(0)
    columns = {"date": days(60), "heat": random.normal(500, 20, 60), "sky": random.choice(["sun", "rain", ""], 60)}
    return from_rows(tmp_path_factory.mktemp("series"), "timeseries", columns, target="heat", window=3)


@pytest.fixture(scope="module")
def forecaster(series):
    model = series.model(HoistedSimpleRNN(4), keras.layers.Dropout(0.5))
    model.compile("rmsprop", "mse")
    return model, series.export(model)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random = np.random.default_rng(0)
    columns = {name: random.normal(size=40) for name in NAMES} | {"kind": ["no", "yes"] * 20}
    return from_rows(tmp_path_factory.mktemp("table"), "table", columns, target="kind")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return from_images(tmp_path_factory.mktemp("images"))


def both_views(dataset, count):
    """The first training examples, raw and as training sees them."""
    reader = dataset.reader()
    return next(reader.raw("train", count))[0], next(reader.inputs("train", count))


@pytest.mark.parametrize("count", [1, 7])
def test_raw_windows_at_any_batch_size_get_the_trained_answer_in_the_targets_units(series, forecaster, count):
    (model, folder), (raw, x) = forecaster, both_views(series, count)
    answer = Served(folder)({name: values[:, :-1] for name, values in raw.items()})["prediction"]
    np.testing.assert_allclose(answer, raw["heat"][:, -2] + model(x)[:, 0] * series.manifest.column("heat").std, 1e-6)


@pytest.mark.slow
def test_both_files_load_where_tpuline_cannot_be_imported(forecaster):
    window = {"date": [[0, 86400, 172800]], "heat": [[490, float("nan"), 510.5]], "sky": [["sun", "", "snow"]]}
    command = [sys.executable, "-c", WITHOUT_TPULINE, forecaster[1], json.dumps(window)]
    answer, layer = subprocess.check_output(command, text=True).splitlines()
    here = Served(forecaster[1])(window | {name: np.array(window[name], float) for name in ("date", "heat")})
    assert json.loads(answer) == pytest.approx(here["prediction"].tolist())
    assert layer.startswith("keras.")


def test_the_graph_holds_no_device_no_training_and_no_python(forecaster):
    graph = SavedModel.FromString((forecaster[1] / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    banned = ("TPU", "Xla", "Infeed", "Collective", "PyFunc", "Random")
    assert "MatMul" in {node.op for node in nodes}
    assert not {node.op for node in nodes if any(word in node.op for word in banned)}
    assert all(node.device == "" or "CPU" in node.device for node in nodes)


def test_the_card_keeps_no_address_of_the_data(series, forecaster):
    assert str(series.scratch) not in (forecaster[1] / "tpuline.json").read_text()


def test_columns_of_any_name_are_served_under_that_name_and_under_a_plain_one(table):
    model, (raw, x) = table.model(), both_views(table, 5)
    served = Served(table.export(model))
    plain = ["max_temp_c", "max_temp_c_", "column_2nd", "class_", "self_", "column_"]
    assert served.card.inputs == dict(zip(NAMES, plain, strict=True))
    for answer in served(raw), served.model.serve({name: raw[name].tolist() for name in NAMES}):
        np.testing.assert_allclose(answer["probabilities"], tf.nn.softmax(model(x)), atol=1e-6)


@pytest.mark.parametrize(
    ("last", "loss", "chance_of_yes"),
    [
        ({"activation": "softmax"}, "sparse_categorical_crossentropy", lambda out: out[:, 1]),
        ({}, keras.losses.SparseCategoricalCrossentropy(from_logits=True), lambda out: tf.nn.softmax(out)[:, 1]),
        ({"units": 1, "activation": "sigmoid"}, "binary_crossentropy", lambda out: out[:, 0]),
        ({"units": 1}, keras.losses.BinaryCrossentropy(from_logits=True), lambda out: tf.sigmoid(out)[:, 0]),
    ],
)
def test_logits_and_probabilities_both_come_out_as_probabilities(table, last, loss, chance_of_yes):
    model, (raw, x) = table.model(**last), both_views(table, 9)
    model.compile("sgd", loss)
    answer, wanted = Served(table.export(model))(raw), np.asarray(chance_of_yes(model(x)))
    np.testing.assert_allclose(answer["probabilities"], np.stack([1 - wanted, wanted], 1), atol=1e-6)
    assert answer["prediction"].tolist() == [b"yes" if chance > 0.5 else b"no" for chance in wanted]


def test_random_layers_are_exported_switched_off_and_an_image_may_have_any_size(images):
    model, (raw, x) = images.model(keras.layers.RandomFlip(), keras.layers.Flatten()), both_views(images, 6)
    served = Served(images.export(model))
    np.testing.assert_allclose(served(raw)["probabilities"], tf.nn.softmax(model(x, training=False)), atol=1e-5)
    gray = [encoded(np.full(shape, 90, np.uint8)) for shape in [(12, 10, 3), (50, 70), (3, 3, 3)]]
    np.testing.assert_allclose(np.ptp(served({"image": gray})["probabilities"], axis=0), 0, atol=1e-6)
    with pytest.raises(BadInput, match="Unknown image file format"):
        served({"image": [b"no image"]})


def test_a_lookup_table_inside_the_model_is_saved_with_it(tmp_path):
    text = from_text(tmp_path, "abc" * 50, window=4)
    model = text.model(keras.layers.IntegerLookup(vocabulary=[2, 0]), keras.layers.Embedding(3, 2))
    answer = Served(text.export(model))({"text": ["abca"]})["probabilities"]
    np.testing.assert_allclose(answer, tf.nn.softmax(model(tf.constant([[0, 1, 2, 0]])))[:, -1], atol=1e-6)


def test_a_prompt_may_be_short_long_empty_or_strange(tmp_path):
    text = from_text(tmp_path, "aab😀\n" * 50, window=4)
    model = text.model(keras.layers.Embedding(4, 8, "ones"), HoistedLSTM(4, return_sequences=True))
    model.set_weights([np.random.default_rng(0).normal(size=each.shape) for each in model.get_weights()])
    answers = Served(text.export(model))({"text": ["b😀", "\n\nbaa😀", "", "?"]})["probabilities"]
    wanted = tf.nn.softmax(model(tf.constant([[2, 3, 0, 0], [2, 1, 1, 3], [0, 0, 0, 0], [1, 0, 0, 0]]))).numpy()
    np.testing.assert_allclose(answers, wanted[range(4), [1, 3, 0, 0]], atol=1e-6)


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1


def test_the_keras_file_leaves_out_the_optimizer_so_that_it_needs_no_config(table):
    model = table.model()
    model.compile(keras.optimizers.Adam(Schedule()), lambda truth, output: tf.reduce_sum(output))
    model.optimizer.build(model.trainable_weights)
    file = table.export(model) / "model.keras"
    np.testing.assert_array_equal(keras.saving.load_model(file).get_weights()[0], model.get_weights()[0])
    assert b"optimizer" not in zipfile.ZipFile(file).read("model.weights.h5")
    assert model.compiled and model.optimizer


def test_a_layer_with_no_config_still_gives_a_saved_model_and_its_weights(table):
    class Scaled(keras.layers.Layer):
        def __init__(self, by):
            super().__init__()
            self.by = by

        def call(self, x):
            return x * float(self.by)

    folder = table.export(table.model(Scaled(np.array(2.0))))
    assert [file.name for file in folder.glob("model.*")] == ["model.weights.h5"]
    assert Served(folder)(both_views(table, 2)[0])["prediction"].shape == (2,)


def test_a_lambda_layer_leaves_weights_that_load_into_the_model_built_again(table):
    trained, fresh = (table.model(keras.layers.Lambda(lambda x: x / 2)) for _ in range(2))
    trained.set_weights([weight + 1 for weight in trained.get_weights()])
    version = table.export(trained)
    assert read_spec(version) == task_of(table.manifest).spec
    fresh.load_weights(version / "model.weights.h5")
    np.testing.assert_equal(fresh.get_weights(), trained.get_weights())


def test_a_model_that_could_not_be_scored_is_refused(tmp_path):
    unlabelled = from_rows(tmp_path, "table", {"a": np.arange(20) / 3, "b": np.arange(20) / 7})
    with pytest.raises(BadInput, match=r"data.target"):
        unlabelled.export(unlabelled.model())


def test_a_folder_is_no_proof_of_an_export(forecaster, tmp_path):
    (tmp_path / "tpuline.json").write_bytes((forecaster[1] / "tpuline.json").read_bytes())
    with pytest.raises(BadInput, match=r"saved_model.pb"):
        Served(tmp_path)
