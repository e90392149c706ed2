import numpy as np
import pytest
from pydantic import ValidationError

from support.datasets import Dataset, csv_of
from tpuline.data.series import panel
from tpuline.data.tfrecord.examples import read_examples
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

START = np.datetime64("2024-01-01")


def shops(lengths, **further):
    """Shop n sells 1000 n + the day's number, and ends on day 99."""
    rows = [(shop, day) for shop, length in enumerate(lengths) for day in range(100 - length, 100)]
    columns = {
        "date": lambda _, day: START + day,
        "shop": lambda n, _: f"{n:03}",
        "sales": lambda n, day: 1000 * n + day,
    }
    return {name: [cell(*row) for row in rows] for name, cell in (columns | further).items()}


def converted(folder, columns, **options):
    (folder / "rows.csv").write_text(csv_of(**columns))
    usual = {"series": "shop", "target": "sales", "horizon": 5, "split": {"validation": 6, "test": 8}}
    return Dataset(folder, options.pop("source", folder / "rows.csv"), "timeseries", **usual | options)


def stored(dataset, split, name="sales"):
    records = (features for file in dataset.files(split) for features, _ in read_examples(file, str(file)))
    return {record["shop"][1][0].decode(): record.get(name, (None, []))[1] for record in records}


def test_each_series_is_split_by_its_own_rows_in_whatever_order_they_come(tmp_path, monkeypatch):
    monkeypatch.setattr(panel, "SHARD_VALUES", 300)
    columns = shops([100, 40, 10])
    order = np.random.default_rng(0).permutation(150)
    dataset = converted(tmp_path, {name: np.take(values, order) for name, values in columns.items()})
    assert stored(dataset, "train") == {"000": [*range(86)], "001": [*range(1060, 1086)], "002": []}
    assert stored(dataset, "validation")["002"] == [2090, 2091]
    assert stored(dataset, "test")["001"] == [*range(1092, 1100)]
    manifest = dataset.manifest
    assert manifest.panel.windows == {"train": [81, 21], "validation": [2, 2], "test": [4, 8]}
    assert (manifest.panel.count, manifest.panel.season, manifest.column("sales").max) == (3, 7, 1085)
    assert "1 of 3 series are too short" in str(manifest.warnings)


def test_a_gap_keeps_its_place_and_planned_rows_are_left_out(tmp_path):
    columns = shops([40], sales=lambda _, day: day + 0.5 if day < 95 else "")
    dataset = converted(tmp_path, {name: values[:2] + values[4:] for name, values in columns.items()})
    np.testing.assert_array_equal(stored(dataset, "train")["000"][:5], [60.5, 61.5, np.nan, np.nan, 64.5])
    assert stored(dataset, "test")["000"][-1] == 94.5
    assert "5 rows with no target" in str(dataset.manifest.notes)


def test_what_never_changes_in_a_series_is_a_fact_and_a_count_is_no_class(tmp_path):
    further = {"area": lambda n, _: 50 * n, "town": lambda n, _: "ab"[n], "rain": lambda _, day: day % 3 / 2}
    manifest = converted(tmp_path, shops([50, 50], sales=lambda _, day: day % 2, **further)).manifest
    assert (manifest.panel.facts, manifest.task) == (["area", "town"], "regression")
    assert manifest.features == ["date", "sales", "area", "town", "rain"]


def test_splits_may_have_sources_of_their_own_if_they_follow_one_another(tmp_path):
    columns = shops([60, 30])
    for name, new in ("old", False), ("new", True):
        chosen = (np.array(columns["date"]) >= START + 90) == new
        (tmp_path / f"{name}.csv").write_text(csv_of(**{key: np.array(each)[chosen] for key, each in columns.items()}))
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    dataset = converted(tmp_path, columns, source={"train": old, "test": new})
    assert dataset.manifest.examples == {"train": 58, "validation": 12, "test": 20}
    with pytest.raises(BadInput, match=r"old.csv, line \d+: this test row is older"):
        converted(tmp_path, columns, source={"train": new, "test": old})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"series": None}, r"Set data.series to \[shop\]"),
        ({"series": None, "horizon": None}, r"Set data.series to \[shop\]"),
        ({"series": "shops"}, "shops.*data.series"),
        ({"known": "plan"}, "plan.*data.known"),
        ({"horizon": 40, "split": {}}, "no series has the 41 training rows"),
        ({"target": "town"}, "must be numbers"),
    ],
)
def test_a_job_that_does_not_fit_its_data_is_told_the_fix(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        converted(tmp_path, shops([50, 50, 50], town=lambda *_: "Bath"), **options)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"known": "sales"}, "both target and known"),
        ({"horizon": 7, "split": {"test": 6}}, "holds no whole horizon"),
        ({"split": {"test": 1.5}}, "whole number"),
        ({"kind": "table", "split": {"test": 24}}, "only a series"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        Data(**{"kind": "timeseries", "source": "rows.csv", "target": "sales"} | keys)
