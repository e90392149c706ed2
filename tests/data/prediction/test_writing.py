"""Rows are written batch by batch."""

import csv

import pytest
from pyarrow import parquet

from tpuline.data.prediction import writing


@pytest.mark.parametrize(
    ("values", "wanted"),
    [([None, 1, 2], [None, 1, 2]), ([1, 2, 2.5], [1, 2, 2.5]), ([None, 7, "x8", 9], [None, "7", "x8", "9"])],
)
def test_a_parquet_column_widens_to_hold_later_batches(tmp_path, monkeypatch, values, wanted):
    monkeypatch.setattr(writing, "BATCH_BYTES", 0)
    told = []
    writing.write_rows(({"id": value} for value in values), str(tmp_path / "out.parquet"), told.append)
    assert parquet.read_table(tmp_path / "out.parquet")["id"].to_pylist() == wanted
    assert told == list(range(1, len(values) + 1))
    assert [file.name for file in tmp_path.iterdir()] == ["out.parquet"]


def test_in_a_csv_a_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    risky, harmless = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=A1"], ["-5", "+1,5e3", "-", "<=50K", "a=b"]
    writing.write_rows([{"=id": text, "n": -1.5} for text in risky + harmless], str(tmp_path / "out.csv"), print)
    with (tmp_path / "out.csv").open() as stream:
        assert list(csv.reader(stream)) == [
            ["'=id", "n"],
            *([f"'{text}", "-1.5"] for text in risky),
            *([text, "-1.5"] for text in harmless),
        ]


def test_in_a_csv_nested_answers_become_columns_and_lists_become_json(tmp_path):
    row = {"series": ["a", "b"], "time": None, "quantiles": {"sold": {"0.1": 1.5, "0.9": 2.5}}}
    writing.write_rows([row], str(tmp_path / "out.csv"), print)
    with (tmp_path / "out.csv").open() as stream:
        assert list(csv.DictReader(stream)) == [
            {"series": '["a", "b"]', "time": "", "quantiles.sold.0.1": "1.5", "quantiles.sold.0.9": "2.5"}
        ]
