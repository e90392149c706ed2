import json

import pytest

from support import tpuline
from support.runs import new_run, write_job
from tpuline.components.evaluate.step import evaluate
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.serving.registry.versions import read_registry

SCRIPT = "name: own\nscript: {run: python train.py}\n"


@pytest.mark.parametrize(
    ("datasets", "overrides", "loss", "promoted"),
    [
        ("ab", [], 1.04, True),
        ("ab", [], 1.06, False),
        ("ab", ["gate.tolerance=0.1"], 1.06, True),
        ("aa", ["gate.tolerance=0.1"], 1.01, False),
        ([None, None], [], 1.01, False),
        ([None, None], ["gate.tolerance=0.05"], 1.04, True),
    ],
)
def test_a_scripts_model_may_be_a_little_worse_only_on_new_data(tmp_path, home, datasets, overrides, loss, promoted):
    (tmp_path / "job").mkdir()
    job = write_job(tmp_path / "job", job=SCRIPT)
    for dataset, reported in zip(datasets, (1, loss), strict=True):
        run = new_run(job, *overrides)
        run.note(dataset=dataset, fingerprint=run.id)
        run.bucket.write(f"{layout.output(run.id)}/metrics.json", json.dumps({"loss": reported}).encode())
        run.bucket.write(f"{layout.output(run.id)}/model.pt", b"")
        evaluate(run)
    assert run.record().model.promoted is promoted


def left(folder, files=None, saved_model=None):
    """A run whose script left these files and a metrics.json."""
    run = new_run(write_job(folder, job=SCRIPT))
    run.note(fingerprint=run.id)
    for name, content in ({"metrics.json": b'{"loss": 1}'} | (files or {})).items():
        run.bucket.write(f"{layout.output(run.id)}/{name}", content)
    if saved_model:
        import tensorflow as tf

        tf.saved_model.save(tf.Module(), run.bucket.locate(f"{layout.output(run.id)}/{saved_model}"))
    return run


def test_a_saved_model_that_does_not_load_makes_no_version(tmp_path):
    run = left(tmp_path / "job", {"model/saved_model.pb": b"ok"})
    with pytest.raises(TpulineError, match="output/model does not load"):
        evaluate(run)
    assert read_registry(run.bucket, "own").versions == []


def test_other_files_make_a_version_that_is_declined_with_the_reason(tmp_path, home):
    evaluate(run := left(tmp_path / "job", {"config.json": b"{}", "code/hub/saved_model.pb": b"a download"}))
    model = run.record().model
    assert (model.promoted, model.hf_path, (home / "models/own/versions/1/config.json").exists()) == (True, None, True)
    for command in (["predict", "own"], ["predict", model.path], ["serve", "own", "--port", "0"]):
        assert "no SavedModel" in tpuline(*command, status=2).stderr


def test_figures_and_logs_alone_make_no_version(tmp_path):
    evaluate(run := left(tmp_path / "job", {"code/train.log": b"", "history.csv": b""}))
    assert (run.record().model, run.record().evaluation.metrics) == (None, {"loss": 1})


def test_a_model_that_can_be_served_is_not_replaced_by_one_that_cannot(tmp_path):
    evaluate(left(tmp_path / "job", saved_model="model"))
    evaluate(run := left(tmp_path / "job", {"metrics.json": b'{"loss": 0.5}', "model.pt": b""}))
    assert (run.record().model.version, read_registry(run.bucket, "own").current.version) == (2, 1)
