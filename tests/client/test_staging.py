from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from support.datasets import ALL_TRAINING, Dataset
from tpuline import BadInput
from tpuline.client.staging import Staging

FRAME = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3), "shop": list("aab"), "sold": [3, 1, 2]})
ARROW = pa.Table.from_pandas(FRAME)


def columns_of(rows, folder):
    manifest = Dataset(folder, Path(Staging(folder).source(rows)), "table", split=ALL_TRAINING).manifest
    return sorted(column.name for column in manifest.columns)


@pytest.mark.parametrize(
    "rows",
    [
        FRAME,
        FRAME.set_axis([7, 3, 5]),
        FRAME.set_index("day"),
        FRAME.set_index("day", drop=False),
        FRAME.set_index(["day", "shop"]),
        FRAME.set_index("day").to_period("D"),
        ARROW,
        ARROW.to_batches()[0],
        pa.table(FRAME.set_axis([7, 3, 5])),
    ],
)
def test_a_table_keeps_its_named_columns_and_gains_no_row_numbers(rows, tmp_path):
    assert columns_of(rows, tmp_path) == ["day", "shop", "sold"]


def test_an_index_of_dates_is_kept_though_it_has_no_name(tmp_path):
    assert columns_of(FRAME.set_index("day").rename_axis(None), tmp_path) == ["index", "shop", "sold"]


@pytest.mark.parametrize("rows", [pd.DataFrame({"sold": [1, "many"]}), FRAME[["sold", "sold"]]])
def test_a_column_that_arrow_cannot_hold_is_named(rows, tmp_path):
    with pytest.raises(BadInput, match=r"(?s)data\.source\.train: the table cannot be read: .*sold"):
        Staging(tmp_path).job({"data": {"source": {"train": rows}}})


def test_categories_stay_categories(tmp_path):
    rows = pd.DataFrame({"shop": pd.Categorical(list(range(101, 141)) * 5), "age": pd.cut(range(200), [-1, 99, 199])})
    manifest = Dataset(tmp_path, Path(Staging(tmp_path).source(rows)), "table", split=ALL_TRAINING).manifest
    assert [len(manifest.column(name).vocabulary) for name in rows] == [40, 2]
    assert rows["age"].cat.categories.inferred_type == "interval"


def test_a_job_may_hold_what_a_notebook_has_at_hand(tmp_path):
    keys = {"a": FRAME.columns[1:], "b": np.int64(3), "c": (Path("x.csv"), None), "d": date(2024, 1, 2)}
    assert Staging(tmp_path).job(keys) == {"a": ["shop", "sold"], "b": 3, "c": ["x.csv", None], "d": "2024-01-02"}
    with pytest.raises(BadInput, match=r"model\.build: a job cannot hold a function"):
        Staging(tmp_path).job({"model": {"build": lambda spec: None}})
    keys["a"] = keys
    with pytest.raises(BadInput, match="over 20 levels"):
        Staging(tmp_path).job(keys)
