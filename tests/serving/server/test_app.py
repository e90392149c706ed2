"""What the server answers, over real HTTP, for each kind of model."""

import base64
import math
import socket
from urllib.parse import urlsplit

import keras
import numpy as np
import pytest
import requests
import tensorflow as tf
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from support.server import predicted, publish, serving
from support.serving import days, encoded, from_images, from_rows, from_text, write_csv
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.models.recipes import dcgan, tabular
from tpuline.models.tasks import task_of
from tpuline.serving.server import app as routes

TRAINING = {
    "Size (m²)": [n / 7 for n in range(40)],
    "town": ["Zürich", "Bern", "Chur", "Zug"] * 10,
    "floor": [n % 3 for n in range(40)],
    "lift": [n % 5 == 0 for n in range(40)],
    "sold": days(40),
    "id": range(40),
    "y": ["no", "yes"] * 20,
}
ROW = {"Size (m²)": 2.5, "town": "Bern", "floor": 2, "lift": True, "sold": "2020-01-05"}


def served(folder, scratch):
    publish(bucket := FolderBucket(scratch / "home"), "mine", folder)
    return serving(bucket, "mine")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    options = {"target": "y", "types": {"floor": "category"}, "missing": ["-999", "n/a"], "features": list(ROW)}
    table = from_rows(tmp_path_factory.mktemp("table"), "table", TRAINING, **options)
    return table.export(table.model())


@pytest.fixture(scope="module")
def table(export):
    with served(export, export.parent) as client:
        yield client


def test_the_server_predict_and_the_saved_model_agree_on_raw_values(table, export, tmp_path):
    changes = [{}, dict.fromkeys(ROW), {"Size (m²)": -999, "town": " Zu\u0308rich", "sold": "30 Jan 2020"}]
    changes += [{"Size (m²)": "1.5", "town": "Basel", "floor": 1.0, "lift": "FALSE", "sold": "2020-01-09T06:00+01:00"}]
    rows = [ROW | change for change in changes]
    cells = {name: [row[name] for row in rows] for name in ROW} | {"floor": [2, None, 2, 1], "id": range(4)}
    from_file = predicted(export, write_csv(tmp_path / "rows.csv", cells))["predictions"]
    seconds = np.array(["2020-01-05", "1970", "2020-01-30", "2020-01-09T05"], "datetime64[s]").astype(float)
    tensors = {"Size (m²)": [2.5, math.nan, math.nan, 1.5], "town": ["Bern", "", "Zürich", "Basel"]}
    tensors |= {
        "floor": ["2", "", "2", "1"],
        "lift": ["true", "", "true", "false"],
        "sold": seconds * [1, np.nan, 1, 1],
    }
    model = tf.saved_model.load(str(export))
    wanted = model.serve(tensors)

    answers = table.ask(instances=rows)

    assert [each["prediction"] for each in answers] == [each.decode() for each in wanted["prediction"].numpy()]
    assert np.array([each["probabilities"] for each in answers]) == pytest.approx(wanted["probabilities"].numpy())
    for answer, other in zip(answers, from_file, strict=True):
        assert answer["probabilities"] == pytest.approx(list(other["probabilities"].values()))
    # As a client of TensorFlow Serving writes it: the signature's names, Unix seconds, and a bare NaN.
    by_signature = {name.replace("Size (m²)", "size_m"): list(values) for name, values in tensors.items()}
    assert table.ask(inputs=by_signature) == {name: [each[name] for each in answers] for name in answers[0]}


def test_a_row_may_hold_its_target_and_a_large_request_keeps_its_order(table):
    answers = table.ask(instances=[ROW | {"y": "no", "id": n, "Size (m²)": n % 1500 / 100} for n in range(3000)])
    chances = np.array([answer["probabilities"][0] for answer in answers])
    assert chances[:1500] == pytest.approx(chances[1500:], abs=1e-6)
    assert len(set(np.sign(np.diff(chances[:300])))) == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{'instances': 1}", "The body is not valid JSON"),
        (b'{"instances": ' + b"[" * 10_000, "The body is not valid JSON"),
        ([ROW], "not a JSON object"),
        ({}, "either 'instances'"),
        ({"instances": [ROW], "inputs": {}}, "either 'instances'"),
        ({"instances": []}, "instances: [] is not a list of examples"),
        ({"instances": [ROW, 3]}, "instances[1]: 3 is not an object"),
        ({"instances": [{"town": "Bern"}]}, "instances[0]: 'Size (m²)' is absent"),
        ({"instances": [ROW | {"twon": 1}]}, """no input "twon". Did you mean 'town'?"""),
        ({"instances": [ROW, ROW | {"Size (m²)": "big"}]}, 'instances[1].Size (m²): "big" is not a number'),
        ({"instances": [ROW | {"Size (m²)": True}]}, "instances[0].Size (m²): true is not a number"),
        ({"instances": [ROW | {"Size (m²)": 1e300}]}, "fits 32 bits"),
        ({"instances": [ROW | {"town": ["Bern"]}]}, 'instances[0].town: ["Bern"] is not text'),
        ({"instances": [ROW | {"sold": "01/02/2020"}]}, 'sold: "01/02/2020" fits more than one order'),
        ({"instances": [ROW | {"sold": "2020-02-30"}]}, 'sold: "2020-02-30" is not a date'),
        ({"inputs": {name: [value] for name, value in ROW.items()} | {"town": ["a", "b"]}}, "inputs.town: it has 2"),
        ({"instances": [ROW], "signature_name": "other"}, "signature_name: there is no signature"),
        ({"instances": [0] * 100_001}, "over the limit of 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_400_that_names_the_field(table, body, message):
    reply = table.post(body)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["b64", *ROW]), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=25)
@given(st.sampled_from(list(ROW)), JSON)
def test_any_value_is_answered_or_refused_by_name(table, field, value):
    reply = table.post({"instances": [ROW | {field: value}]})
    assert reply.status_code == 200 or (reply.status_code == 400 and field in reply.json()["error"]), reply.text


def test_status_and_metadata_are_tensorflow_servings(table, export):
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for url in table.url, f"{table.url}/versions/1":
        assert requests.get(url).json() == {"model_version_status": [status]}
    reply = requests.get(f"{table.url}/metadata").json()
    assert reply["model_spec"] == {"name": "mine", "signature_name": "", "version": "1"}
    ours = ParseDict(reply["metadata"]["signature_def"], meta_graph_pb2.MetaGraphDef()).signature_def["serving_default"]
    graph = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes()).meta_graphs[0]
    theirs = graph.signature_def["serving_default"]
    for tensor in *ours.outputs.values(), *theirs.outputs.values():
        tensor.name = ""
    assert ours == theirs
    assert table.post({"instances": [ROW]}, "/versions/1:predict").headers["X-Model-Version"] == "1"


@pytest.mark.parametrize("route", ["x:predict", "/versions/2:predict", "/labels/stable:predict"])
def test_another_model_or_version_is_not_found(table, route):
    reply = table.post({"instances": [ROW]}, route)
    assert reply.status_code == 404 and reply.json()["error"]
    assert "The routes are POST" in requests.get(f"{table.url}:predict").json()["error"]


def test_too_much_is_refused_before_it_is_read(table, monkeypatch):
    address = urlsplit(table.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(
            f"POST {address.path}:predict HTTP/1.1\r\nHost: a\r\nContent-Length: {2**30}\r\n\r\n".encode()
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    monkeypatch.setattr(routes, "MAX_HELD", 10)
    reply = table.post({"instances": [ROW]})
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


@pytest.mark.slow
def test_several_targets_and_named_inputs_need_nothing_of_the_server(tmp_path):
    table = from_rows(
        tmp_path, "table", TRAINING, target=["y", "floor"], features=["town", "Size (m²)"], named="joined"
    )
    folder = table.export(tabular.build(task_of(table.manifest).spec, steps=1))
    (wanted,) = predicted(folder, write_csv(tmp_path / "new.csv", {"town": ["Zug"], "Size (m²)": [""]}))["predictions"]
    with served(folder, tmp_path) as client:
        (answer,) = client.ask(instances=[{"town": "Zug", "Size (m²)": None}])
    assert {name: answer[f"{name}.prediction"] for name in ("y", "floor")} == wanted["prediction"]


def test_a_series_takes_windows_with_gaps(tmp_path):
    series = from_rows(tmp_path, "timeseries", {"day": days(40), "heat": TRAINING["Size (m²)"]}, features=["heat"])
    folder, window = series.export(series.model()), [1.5, 2, None, 3, 4, 5, 6, None]
    (wanted,) = predicted(folder, write_csv(tmp_path / "new.csv", {"day": days(8), "heat": window}))["predictions"]
    with served(folder, tmp_path) as client:
        forms = [{"instances": [window]}, {"instances": [{"heat": window}]}, {"inputs": [window]}]
        assert [client.ask(**form) for form in forms] == [[pytest.approx(wanted["prediction"])]] * 3
        assert "instances[1].heat: it has 7 values" in client.post({"instances": [window, window[1:]]}).text
        assert "inputs.heat[1][7]:" in client.post({"inputs": [window, [*window[1:], "warm"]]}).text


@pytest.mark.slow
def test_images_come_in_base64_and_a_generator_takes_noise(tmp_path):
    images = from_images(tmp_path)
    (file := tmp_path / "large.webp").write_bytes(encoded(np.arange(3600, dtype=np.uint8).reshape(40, 30, 3), "WEBP"))
    folder = images.export(images.model())
    with served(folder, tmp_path) as client:
        (answer,) = client.ask(instances=[{"b64": base64.b64encode(file.read_bytes()).decode()}])
        for value, message in (None, "not an image"), ({"b64": "é"}, "not Base64"), ({"b64": "AAAA"}, "not a JPEG"):
            assert message in client.post({"instances": [{"image": value}]}).json()["error"]
    (wanted,) = predicted(folder, file)["predictions"]
    assert answer["probabilities"] == pytest.approx(list(wanted["probabilities"].values()))

    generator = dcgan.build(task_of(images.manifest).spec, filters=2)
    noise = np.random.default_rng(0).standard_normal((2, *generator.generator.input_shape[1:]), np.float32)
    with served(folder := images.export(generator), tmp_path) as client:
        drawn = client.ask(instances=noise.tolist())
    model = tf.saved_model.load(str(folder))
    assert drawn == model.serve({"noise": noise})["image"].numpy().tolist()


def test_text_is_taken_as_it_is_by_either_signature(tmp_path):
    text = from_text(tmp_path, "NA ?" * 50, window=4)
    model = text.model(keras.layers.Embedding(4, 4), use_bias=False)
    model.set_weights([np.eye(4), np.roll(np.eye(4), 1, axis=1)])
    with served(text.export(model), tmp_path) as client:
        assert client.ask(inputs=["N ", "?", "NA"])["prediction"] == ["?", "A", "N"]
        assert np.shape(client.ask(inputs=["NA ?N"], signature_name="score")) == (1, 4)


def test_a_scripts_own_saved_model_is_served_by_its_signature(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, "ids")])
    def doubled(ids):
        tf.debugging.assert_non_negative(ids)
        return {"sum": tf.reduce_sum(ids, 1) * module.scale, "first_bytes": tf.as_string(ids[:, 0])}

    tf.saved_model.save(module, str(tmp_path / "model"), doubled)
    with served(tmp_path / "model", tmp_path) as client:
        assert client.ask(instances=[[1, 2, 3]]) == [{"sum": 12, "first_bytes": {"b64": "MQ=="}}]
        assert "instances[0].ids[1]: 2.5 does not fit int32" in client.post({"instances": [[1, 2.5]]}).text
        assert client.post({"instances": [[-1]]}).status_code == 400
        assert "did not learn from chats" in requests.post(f"{client.root}/chat/completions", json={}).text
