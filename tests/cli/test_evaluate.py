"""`tpuline evaluate`, in this process, on exports of untrained models."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from support.checks import customers, saved
from support.command import printed
from support.serving import converted, example, from_images, from_text, write_records
from tpuline.cloud.storage.opening import local_bucket
from tpuline.job.documents.registry import Version
from tpuline.job.errors import BadInput
from tpuline.models.recipes import dcgan, tabular
from tpuline.models.tasks import task_of
from tpuline.serving.assessment import assess_test_split
from tpuline.serving.registry.versions import change_registry, store_model
from tpuline.serving.score import score

ROWS = customers(3000).assign(weight=lambda rows: rows.id % 4 + 0.5, region=lambda rows: rows.id % 3 * 5)


def evaluated(*arguments):
    return json.loads(printed("evaluate", "m", *arguments, "--json"))["versions"]


def served(model):
    def add(registry):
        lineage = dict.fromkeys(["path", "run", "plan", "tpuline", "fingerprint", "reason", "dataset", "code"], "")
        registry.versions.append(Version(version=number, metrics={}, baseline={}, usd=0, **lineage))
        registry.promote(number)

    number = store_model(local_bucket(), "m", model)
    change_registry(local_bucket(), "m", add)
    return model


def table(tmp_path, *layers, **options):
    data = converted(tmp_path, "table", saved(tmp_path, ROWS[:1000]), features=["age", "spent"], **options)
    return data, served(data.export(data.model(*layers)))


def scikit_learn(rows, target):
    truth, weighted = rows[target], {"sample_weight": rows.weight}
    if target == "refund":
        errors = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
        return {name: error(truth, rows.prediction, **weighted) for name, error in errors.items()}
    chances = pd.DataFrame([*rows.probabilities])
    binary = {"y_score": chances.get("yes")} if target == "churn" else {"y_score": chances, "multi_class": "ovr"}
    averaged = {"pos_label": "yes"} if target == "churn" else {"average": "macro"}
    return {
        "accuracy": metrics.accuracy_score(truth, rows.prediction, **weighted),
        "auc": metrics.roc_auc_score(truth, **binary, **weighted),
        "f1": metrics.f1_score(truth, rows.prediction, **averaged, **weighted),
        "log_loss": metrics.log_loss(truth, chances.div(chances.sum(axis=1), axis=0), **weighted),
    }


@pytest.mark.parametrize("target", ["churn", "plan", "refund"])
def test_each_metric_and_slice_agrees_with_scikit_learn(tmp_path, target):
    table(tmp_path, target=target, weight="weight")
    file = saved(tmp_path, rows := ROWS[1000:].reset_index())
    rows = rows.join(pd.DataFrame(json.loads(printed("predict", "m", file, "--json"))["predictions"]))

    (found,) = evaluated(file, "--by", "Region")

    assert found["metrics"] == pytest.approx(scikit_learn(rows, target), abs=1e-6)
    assert [(each["column"], each["value"]) for each in found["slices"]] == [
        ("Region", each) for each in ("0", "5", "10")
    ]
    for each in found["slices"]:
        own = rows[rows.region == int(each["value"])]
        assert (each["examples"], each["metrics"]) == (len(own), pytest.approx(scikit_learn(own, target), abs=1e-6))


def test_versions_stand_side_by_side_with_calibration_and_the_column_that_each_rests_on(tmp_path):
    data = converted(tmp_path, "table", saved(tmp_path, ROWS[:1000]), target="churn", features=["age", "spent"])
    for kernel in [[0, 2], [0, 0]], [[0, 0], [0, 2]]:
        served(data.export(data.model(kernel_initializer=keras.initializers.Constant(np.array(kernel, float)))))
    # Sorted, so that shuffling within a batch would change next to nothing.
    file = saved(
        tmp_path, rows := ROWS[1000:].sort_values("age").assign(churn=lambda rows: rows.churn.str.title() + ".")
    )

    by_age, by_spending = evaluated(file, "--version", 1, "--version", 2)

    assert by_age["importance"]["age"] > 0.15 and by_age["importance"]["spent"] == by_spending["importance"]["age"] == 0
    answers = json.loads(printed("predict", "m", file, "--version", 1, "--json"))["predictions"]
    curve = calibration_curve(rows.churn == "Yes.", [each["probabilities"]["yes"] for each in answers], n_bins=10)
    assert [[each[key] for each in by_age["calibration"]] for key in ("observed", "probability")] == pytest.approx(
        np.array(curve)
    )
    shown = printed("evaluate", "m", file, "--version", 1, "--version", 2, "--by", "plan")
    assert all(part in shown for part in ("Version 2", "plan: basic", "Worse when shuffled", "0.9 to 1.0"))


def test_rows_with_no_label_or_a_strange_one_are_counted_and_a_wrong_file_is_explained(tmp_path):
    table(tmp_path, target="churn")
    rows = ROWS[:100].assign(churn=lambda rows: rows.churn.mask(rows.id < 10).mask(rows.id > 94, "maybe"))
    (found,) = evaluated(saved(tmp_path, rows))
    assert found["examples"] == 90 and [each[:13] for each in found["warnings"]] == ["10 examples h", "The model has"]
    for wrong, options, message in [
        (rows.drop(columns="churn"), [], "has no column 'churn', which scoring needs"),
        (rows.assign(churn=7), [], "no value of 'churn' is a class of version 1"),
        (rows, ["--by", "plans"], "--by: .* has no column 'plans'. Did you mean 'plan'"),
        (ROWS, ["--by", "id"], "'id' has over 1,000 values"),
    ]:
        with pytest.raises(BadInput, match=message):
            evaluated(saved(tmp_path, wrong), *options)


def test_a_report_s_figures_are_those_of_the_run_s_own_score(tmp_path):
    data = converted(
        tmp_path, "table", saved(tmp_path, ROWS), target=["churn", "refund"], named="joined", weight="weight"
    )
    model = data.export(tabular.build(task_of(data.manifest).spec, 1))
    found = assess_test_split(model, data.bucket, data.manifest, ["plan"])
    assert found.metrics == pytest.approx(
        {name: each.value for name, each in score(model, data.bucket, data.manifest).measures.items()}
    )
    assert sum(each.examples for each in found.slices) == data.manifest.examples["test"]


def series(shops):
    days = pd.date_range("2024-01-01", periods=80)
    return pd.concat(
        pd.DataFrame({"day": days, "shop": shop, "sold": np.arange(80.0) * step}) for shop, step in shops.items()
    )


def test_a_forecast_that_repeats_the_last_value_errs_by_the_step(tmp_path):
    data = converted(tmp_path, "timeseries", saved(tmp_path, series({"a": 2})), target="sold", features=["sold"])
    served(data.export(data.model(kernel_initializer="zeros")))
    (found,) = evaluated(saved(tmp_path, series({"b": 3})[::-1]), "--by", "shop")
    assert (found["examples"], found["metrics"], found["slices"][0]["value"]) == (72, {"rmse": 3, "mae": 3}, "b")
    assert evaluated(saved(tmp_path, series({"b": 3})), "--by", "day")[0]["slices"][0]["value"] == "2024-01-09"


def test_a_series_is_read_as_its_training_data_was_and_its_unknown_values_are_named(tmp_path):
    def written(rows):
        return saved(tmp_path, rows.assign(day=rows.day.dt.strftime("%d/%m/%Y")))

    data = converted(tmp_path, "timeseries", written(series({"a": 2})), target="sold")
    served(data.export(data.model(kernel_initializer="zeros")))
    (found,) = evaluated(written(series({"b": 3})[:12]))
    assert found["metrics"]["mae"] == 3 and "'b' (12)" in found["warnings"][0]


def test_a_panel_is_scored_on_each_window_with_a_whole_history_by_series(tmp_path):
    options = {"series": "shop", "horizon": 2, "window": 16}
    data = converted(tmp_path, "timeseries", saved(tmp_path, series({"a": 1, "b": 2})), **options)
    served(data.export(data.model(units=2, kernel_initializer="zeros")))
    (found,) = evaluated(saved(tmp_path, series({"c": 1, "d": 10})), "--by", "shop")
    small, large = found["slices"]
    assert (small["value"], small["examples"], large["examples"]) == ("c", 80 - 16 - 1, 80 - 16 - 1)
    assert large["metrics"] == pytest.approx(
        {name: each * (1 if name == "mase" else 10) for name, each in small["metrics"].items()}, rel=1e-3
    )


def test_a_text_model_that_knows_nothing_has_the_loss_of_a_guess(tmp_path):
    data = from_text(tmp_path, "abcd" * 300, window=8)
    served(data.export(data.model(keras.layers.Embedding(4, 2), kernel_initializer="zeros")))
    assert evaluated(saved(tmp_path, "dcba" * 50, ".txt"))[0]["metrics"] == {"loss": pytest.approx(np.log(4))}


@pytest.mark.slow
def test_images_are_scored_from_class_folders_or_a_table_and_a_generator_by_its_samples(tmp_path):
    data = from_images(tmp_path, size=(8, 8))
    kernel = keras.initializers.Constant(np.array([[-1.0, 1]] * 3))
    bias = keras.initializers.Constant(np.array([1.5, -1.5]))
    served(
        data.export(data.model(keras.layers.GlobalAveragePooling2D(), kernel_initializer=kernel, bias_initializer=bias))
    )
    served(data.export(dcgan.build(task_of(data.manifest).spec)))
    folder = shutil.copytree(tmp_path / "images", tmp_path / "mine")

    classes, generator = evaluated(folder, "--version", 1, "--version", 2)
    assert (classes["examples"], classes["metrics"]["accuracy"], generator["examples"]) == (60, 1, 60)
    assert 0 < generator["metrics"]["loss"] < 0.25
    shutil.copytree(folder / "dark", tmp_path / "one/dark")
    assert evaluated(tmp_path / "one", "--version", 1)[0]["metrics"]["accuracy"] == 1
    for name, classes in {"train": ["dark", "light"], "test": ["dark"]}.items():
        for each in classes:
            shutil.copytree(
                folder / each,
                tmp_path / "split" / name / each,
                ignore=shutil.ignore_patterns("1*" if name == "train" else "[!1]*"),
            )
    assert (
        evaluated(shutil.make_archive(tmp_path / "all", "zip", tmp_path / "split"), "--version", 1)[0]["examples"] == 49
    )
    (folder / "labels.csv").write_text(
        "file,label\ndark/0.png,dark\ndark/1.png,light\nlight/0.png,light\nlight/1.png,light\n"
    )
    assert evaluated(folder / "labels.csv", "--version", 1)[0]["metrics"]["accuracy"] == 0.75


def test_records_are_scored_as_they_are(tmp_path):
    def records(name, count):
        return write_records(
            tmp_path / name, (example(x=[row / 9], y=[row / 3], kind=[row % 2]) for row in range(count))
        )

    data = converted(
        tmp_path, "tfrecords", {"train": records("a", 50), "test": records("b", 9)}, target="y", features=["x"]
    )
    model = served(data.export(data.model()))
    (found,) = evaluated(tmp_path / "b", "--by", "kind")
    assert found["metrics"]["rmse"] == pytest.approx(score(model, data.bucket, data.manifest).value)
    assert [each["examples"] for each in found["slices"]] == [5, 4]
