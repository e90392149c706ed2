"""A wide table, whose columns are read, spelled and encoded a type at a time."""

import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from support.serving import from_rows
from tpuline.models.recipes import tabular
from tpuline.models.tasks import task_of
from tpuline.serving.assessment import assess_test_split
from tpuline.serving.served import Served

LETTERS = np.array([*"abcd"])


def wide(folder, count, **options):
    """Floats, categories of three sizes that share their values, and whole numbers take turns."""
    random, columns = np.random.default_rng(0), {}
    for number in range(count):
        choices = [np.arange(50) / 7 + number, LETTERS[number // 3 % 3 :], np.arange(100) * 9][number % 3]
        columns[f"c{number}"] = random.choice(choices, 200)
    folder.mkdir(exist_ok=True)
    return from_rows(folder, "table", columns | {"y": random.random(200)}, target="y", **options)


def expected_inputs(manifest, raw):
    def encoded(column):
        values = raw[column.name][:, None]
        return values.astype(str) == column.vocabulary if column.vocabulary else (values - column.mean) / column.std

    return np.hstack([*map(encoded, manifest.columns_named(manifest.features))])


def test_training_and_the_export_see_each_column_in_its_place_with_its_own_values(tmp_path):
    data = wide(tmp_path, 510)
    raw, _ = next(data.reader().raw("test", 8))
    assert raw["c508"].astype(str).tolist() == data.values("c508", "test")[:8]
    wanted = expected_inputs(data.manifest, raw)
    np.testing.assert_allclose(next(data.reader().inputs("test", 8)), wanted, atol=1e-5)
    served, target = Served(data.export(model := data.model())), data.manifest.column("y")
    shouted = {name: np.char.upper(each.astype(str)) if each.dtype == object else each for name, each in raw.items()}
    for given in raw, shouted:
        np.testing.assert_allclose(
            served(given)["prediction"], model(wanted)[:, 0] * target.std + target.mean, atol=1e-4
        )


@pytest.mark.parametrize("named", [False, "joined"])
def test_an_exports_graph_gains_no_op_with_more_columns_but_their_inputs(tmp_path, named):
    def ops(count):
        data = wide(tmp_path / str(count), count, named=named)
        folder = data.export(tabular.build(task_of(data.manifest).spec, 1) if named else data.model())
        graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
        return sum(len(function.node_def) for function in graph.library.function)

    assert ops(90) == ops(18)


def test_columns_that_are_shuffled_in_one_call_each_get_their_own_importance(tmp_path):
    data = wide(tmp_path, 90)
    model = data.model()
    kernel = np.zeros(model.weights[0].shape)
    kernel[0], kernel[-1] = 1, 3
    model.weights[0].assign(kernel)
    importance = assess_test_split(data.export(model), data.bucket, data.manifest, []).importance
    assert {name for name, loss in importance.items() if loss} == {"c0", "c89"}
    assert len(importance) == 90
