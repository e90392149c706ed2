"""The examples that train a model, as `tpuline init` writes them."""

import pytest

from support import tpuline, tpuline_json
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data.dataset import convert
from tpuline.models.build import build_model
from tpuline.models.tasks import task_of
from tpuline.pipelines.plan import make_plan


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    return FolderBucket(tmp_path_factory.mktemp("bucket"))


@pytest.mark.parametrize(
    ("example", "task", "at_least"),
    [
        ("mlp", "classification", 200),
        ("ratings", "regression", 35_000),
        ("demand", "regression", 20_000),
        ("digits", "classification", 3500),
        ("gan", "classification", 3500),
        ("shakespeare", "language", 900_000),
        ("transformer", "language", 900_000),
    ],
)
def test_an_example_brings_its_data_and_a_job_that_fits_it(bucket, tmp_path, example, task, at_least):
    tpuline("init", example, tmp_path)
    job = make_plan(tmp_path / "job.yaml").plan.job
    manifest = convert(job.data, bucket)
    assert (manifest.task, manifest.skipped) == (task, 0)
    assert manifest.examples["train"] >= at_least
    assert build_model(job, task_of(manifest).spec, None).trainable_weights


@pytest.mark.parametrize(
    ("example", "task", "tested"),
    [("chat", "next_token", 13), ("sentiment", "classification", 100), ("photos", "classification", 48)],
)
def test_an_example_of_a_pretrained_model_brings_its_data(bucket, tmp_path, example, task, tested):
    tpuline("init", example, tmp_path)
    manifest = convert(make_plan(tmp_path / "job.yaml").plan.job.data, bucket)
    assert (manifest.task, manifest.skipped, manifest.examples["test"]) == (task, 0, tested)


@pytest.mark.slow
def test_own_model_goes_through_the_pipeline_and_a_fault_in_it_rents_nothing(bucket, tmp_path):
    tpuline("init", "own-model", tmp_path / "job")
    run = ["run", tmp_path / "job" / "job.yaml", "--set", "train.steps=150", "--set", "train.precision=bfloat16"]
    done = tpuline_json(*run, TPULINE_HOME=bucket.url)
    assert done["metrics"]["accuracy"] > 0.8
    assert (done["model"]["promoted"], done["nodes_left"]) == (True, 0)

    (tmp_path / "job" / "model.py").write_text("def build(spec, **options):\n    raise KeyError('width')\n")
    refused = tpuline(*run, "--json", status=2, TPULINE_HOME=bucket.url)
    assert "model.py, line 2: KeyError" in refused.stdout + refused.stderr
    assert '"attempts": 0' in refused.stdout


@pytest.mark.slow
def test_ratings_learns_tastes_with_two_towers_and_answers_for_a_new_user(bucket, tmp_path):
    tpuline("init", "ratings", tmp_path)
    towers = ["--set", "model={build: 'model.py:build', inputs: named}", "--set", "train={epochs: 5, batch_size: 128}"]
    done = tpuline_json("run", tmp_path / "job.yaml", *towers, TPULINE_HOME=bucket.url)
    assert done["metrics"]["rmse"] < 0.65 < done["baseline"]["rmse"]
    answers = tpuline_json("predict", "ratings", tmp_path / "new.csv", TPULINE_HOME=bucket.url)["predictions"]
    assert [1 < answer["prediction"] < 5.5 for answer in answers] == [True] * 6
