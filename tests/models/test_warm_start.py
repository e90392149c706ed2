"""A child that has just taken its parent's weights answers as the parent did, whatever the data has gained."""

import numpy as np
import pytest
import tensorflow as tf

from support.datasets import csv_of
from support.training import Trainable
from tpuline.job.documents.parent import Parent
from tpuline.job.errors import BadInput, TpulineError
from tpuline.models.inheritance import inherited
from tpuline.models.preprocessing.signatures import Forward
from tpuline.models.tasks import task_of
from tpuline.models.warm_start import inherited_weights
from tpuline.models.weights import assign, by_path, read_shapes, write_arrays

MLP, TABULAR = ({"recipe": name, "options": {"units": [5]}} for name in ("mlp", "tabular"))
ASKED = {"shop": ["m", "x", "a", "never seen"], "size": [3.0] * 4, "colour": ["red", "red", "red", "red"]}


def data(folder, shops="mx", colours=("red", "tan"), labels="ny", shift=0, rename=None, kind="table", **options):
    rows = np.arange(600)
    columns = {
        "shop": np.resize(list(shops), 600),
        "size": (rows * 7 % 31 + shift) / 3,
        "colour": np.take(colours, rows // 7 % len(colours)),
        "label": np.take(list(labels), rows // 11 % len(labels)),
    }
    folder.mkdir()
    (folder / "rows.csv").write_text(csv_of(**{(rename or {}).get(name, name): each for name, each in columns.items()}))
    return Trainable(folder, folder / "rows.csv", kind, **{"target": "label"} | options)


def grown(folder, **options):
    """With values that sort before the old ones and between them, one that has gone, and other statistics."""
    return data(folder, shops="amx", colours=("blue", "red", "sand"), labels="!ny", shift=9, **options)


def parent_model(dataset, model, by_position=False):
    built, random = dataset.model(dataset.plan(model)), np.random.default_rng(0)
    built.set_weights([random.normal(0, 0.5, weight.shape) for weight in built.weights])
    if by_position:
        np.savez(dataset.scratch / "weights.npz", *built.get_weights())
    else:
        write_arrays(dataset.scratch / "weights.npz", zip(by_path(built.weights), built.get_weights(), strict=True))
    return built


def child_model(old, new, model):
    file = old.scratch / "weights.npz"
    new.manifest = inherited(old.manifest, new.manifest, Parent(version=1, run="r", shapes=read_shapes(file, "")))
    built = new.model(new.plan(model))
    assign(by_path(built.weights), inherited_weights(built, new.manifest.parent, file))
    return built


def outputs(dataset, model, columns):
    task = task_of(dataset.manifest)
    forward = Forward(model, task.spec, task.preprocessor)
    return forward.outputs(
        forward.encode({name: tf.constant(np.array(each)) for name, each in columns.items()})
    ).numpy()


@pytest.mark.parametrize(("model", "by_position"), [(MLP, False), (MLP, True), (TABULAR, False)])
def test_old_categories_keep_their_meaning_and_new_ones_start_as_unknown_in_rows_of_their_own(
    tmp_path, model, by_position
):
    named = model is TABULAR and "joined"
    old, new = data(tmp_path / "old", named=named), grown(tmp_path / "new", named=named)
    parent = parent_model(old, model, by_position)
    child = child_model(old, new, model)

    before, after = outputs(old, parent, ASKED), outputs(new, child, ASKED)
    assert new.manifest.column("label").vocabulary == ["n", "y", "!"]
    np.testing.assert_allclose(after[:, :2], before, atol=1e-5)
    assert len(np.unique(before.round(4), axis=0)) == 3
    child.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in child.weights])
    assert len(np.unique(outputs(new, child, ASKED).round(4), axis=0)) == 4


def test_a_grandchild_keeps_the_places_that_its_parent_gave(tmp_path):
    first, second = data(tmp_path / "first"), grown(tmp_path / "second")
    parent_model(first, MLP)
    child_model(first, second, MLP)
    second.manifest = second.manifest.model_copy(update={"parent": None})
    parent, third = parent_model(second, MLP), data(tmp_path / "third", shops="abx", labels="!ny")
    child = child_model(second, third, MLP)
    np.testing.assert_allclose(outputs(third, child, ASKED), outputs(second, parent, ASKED), atol=1e-5)


def test_each_step_of_a_flattened_window_gets_its_new_rows(tmp_path):
    series = {"kind": "timeseries", "target": "size", "window": 2, "features": ["shop", "size", "colour"]}
    old, new = data(tmp_path / "old", **series), grown(tmp_path / "new", **series)
    parent = parent_model(old, MLP)
    windows = {name: np.reshape(values, (2, 2)) for name, values in ASKED.items()}
    after = outputs(new, child_model(old, new, MLP), windows)
    np.testing.assert_allclose(after, outputs(old, parent, windows), atol=1e-5)


@pytest.mark.parametrize("recipe", ["forecaster", "mlp"])
def test_a_forecast_may_gain_series(tmp_path, recipe):
    panel = {"kind": "timeseries", "target": "size", "series": "shop", "window": 2, "horizon": 2}
    panel |= {"features": ["shop", "size", "colour"], "named": recipe == "forecaster"}
    old, new = data(tmp_path / "old", **panel), grown(tmp_path / "new", **panel)
    parent = parent_model(old, model := {"recipe": recipe, "options": {"units": 4}})
    child = child_model(old, new, model)
    asked = {"shop": tf.constant(["x", "a"]), "size": np.eye(2), "colour": tf.constant([["red", "tan"]] * 2)}

    def forecast(dataset, built):
        return task_of(dataset.manifest).signatures(built)["serving_default"].answer(asked)["prediction"]

    np.testing.assert_allclose(forecast(new, child), forecast(old, parent), rtol=1e-4, atol=1e-5)
    assert child.count_params() > parent.count_params()


def test_a_text_may_gain_characters(tmp_path):
    def text(name, words):
        (folder := tmp_path / name).mkdir()
        (folder / "text.txt").write_text(words * 100)
        return Trainable(folder, folder / "text.txt", "text", window=4)

    model = {"recipe": "char_lstm", "options": {"units": 4, "layers": 1, "embedding": 3}}
    old, new, asked = text("old", "to be "), text("new", "a tub, "), {"text": np.int32([[*b"to b"]])}
    parent = parent_model(old, model)
    after = outputs(new, child_model(old, new, model), asked)
    assert after.shape[-1] == 8
    np.testing.assert_allclose(after[..., :5], outputs(old, parent, asked), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "units", "words"),
    [
        ({}, [6], r"version 1: weight '\S*dense/kernel' was \(5, 5\), and is now \(5, 6\)"),
        ({}, [5, 2], r"weight '\S*dense_2/kernel' is new"),
        ({"features": ["shop", "size"]}, [5], r"was \(5, 5\), and is now \(3, 5\); it learned from column 'colour'"),
        ({"rename": {"size": "weight"}}, [5], "version 1: it learned from column 'size', which is no longer a feature"),
    ],
)
def test_a_model_that_no_longer_matches_is_refused_at_the_first_weight_that_differs(tmp_path, changes, units, words):
    parent_model(old := data(tmp_path / "old"), MLP)
    with pytest.raises(BadInput, match=words):
        child_model(old, data(tmp_path / "new", **changes), MLP | {"options": {"units": units}})


def test_weights_that_are_cut_off_are_named(tmp_path):
    write_arrays(file := tmp_path / "weights.npz", [("kernel", np.ones(99))])
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(TpulineError, match="the place is damaged"):
        read_shapes(file, "the place")
