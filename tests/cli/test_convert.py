from pathlib import Path

import pytest

from support import tpuline, tpuline_json
from support.datasets import table


@pytest.fixture
def job(tmp_path):
    (tmp_path / "rows.csv").write_text(table(100) + "100,,[b]old\n101,oops,first\n")
    (tmp_path / "job.yaml").write_text("name: rows\ndata: {kind: table, source: rows.csv, target: label}\n")
    return tmp_path / "job.yaml"


def test_json_gives_the_examples_and_the_shards_of_each_split(job, tmp_path):
    result = tpuline_json("convert", job, "--out", "out", "--set", "data.split.test=0", cwd=tmp_path)
    assert (sum(result["examples"].values()), result["skipped"], result["shards"]["test"]) == (101, 1, [])
    (shard,) = map(Path, result["shards"]["train"])
    assert shard.is_file() and shard.is_relative_to(tmp_path / "out")
    assert result["seconds"] > 0


def test_the_summary_shows_splits_columns_classes_and_what_was_skipped(job):
    printed = " ".join(tpuline("convert", job, "--set", "data.split={validation: 0, test: 0}").stdout.split())
    for part in [
        "101 rows: 101 train, 0 validation, 0 test",
        "x feature float 1 0.25 to 16.25",
        "Classes: first 50%, second 50%, [b]old 1%",
        "Skipped 1: rows.csv, line 103: 'oops' in 'x' is not a number",
    ]:
        assert part in printed


def test_bad_input_exits_with_2_and_names_the_fix(job):
    assert "Did you mean 'label'?" in tpuline("convert", job, "--set", "data.target=lable", status=2).stderr
