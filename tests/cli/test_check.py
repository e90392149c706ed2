"""`tpuline check` and `tpuline compare`, and the check as a step of a run."""

from importlib.util import find_spec

import pytest

from support import tpuline, tpuline_json
from support.journal import read_journal
from support.runs import JOB, days, processes_of, write_job

ROTATING = """
import keras

def build(spec):
    turn = keras.layers.RandomRotation(0.1, name="turn")
    parts = [keras.layers.Reshape((*spec.input_shape, 1)), turn, keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input(spec.input_shape), *parts])
    model.compile("sgd", "mse")
    return model
"""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A job, its home, and its first verdict."""
    folder = tmp_path_factory.mktemp("checked")
    job = write_job(folder)
    return job, folder / "home", tpuline_json("check", job, TPULINE_HOME=folder / "home")


def test_the_small_rnn_passes_and_nothing_is_left_running(checked):
    _, home, verdict = checked
    assert (verdict["ok"], verdict["problems"], verdict["cached"]) == (True, [], False)
    assert ("tpuline[compiler]" in str(verdict["warnings"])) == (find_spec("libtpu") is None)
    assert processes_of(home) == []


@pytest.mark.libtpu
def test_the_small_rnn_fits_by_the_compilers_count(checked):
    job, home, verdict = checked
    assert 0 < verdict["hbm_bytes"] < verdict["hbm_limit"]
    assert verdict["compiler"].startswith("libtpu")
    assert "compiles for v5litepod-1" in tpuline("check", job, TPULINE_HOME=home).stdout


def test_the_verdict_is_kept_for_new_rows_and_another_seed_and_loads_no_tensorflow(checked, tmp_path):
    _, home, first = checked
    job = write_job(tmp_path, days(320))

    done = tpuline("check", job, "--set", "train.seed=5", TPULINE_HOME=home, PYTHONPROFILEIMPORTTIME=1)

    assert "for v5litepod-1" in done.stdout
    assert "tensorflow" not in done.stderr
    assert tpuline_json("check", job, TPULINE_HOME=home) == first | {"cached": True}


@pytest.mark.slow
def test_the_largest_batch_is_sought_on_request_though_the_jobs_own_fits(tmp_path):
    job = write_job(tmp_path, job=JOB.replace("timeseries", "table").replace("simple_rnn", "mlp"))
    verdict = tpuline_json("check", job, "--largest-batch")
    assert verdict["ok"] and verdict["largest_batch"] > verdict["batch_size"]


@pytest.mark.slow
def test_compare_times_this_machine_and_marks_the_rest_as_estimates(checked):
    job, home, _ = checked

    found = tpuline_json("compare", job, TPULINE_HOME=home)

    here, *cloud = found["rows"]
    assert found["steps"] == 2 * 15
    assert (here["source"], here["usd"]) == ("measured", None)
    assert "CPU" in here["device"]
    assert here["seconds"] == pytest.approx(here["step_seconds"] * found["steps"])
    assert {row["source"] for row in cloud} == {"estimate"}
    assert all(any(kind in row["device"] for row in cloud) for kind in ("CPU", "GPU", "v5litepod"))
    assert any(line.startswith("estimate: not measured") for line in found["method"])
    assert found["choice"]["lines"] == ["machine: {type: n2-standard-8, zones: [us-central1-a]}"]


@pytest.mark.slow
def test_a_refused_job_creates_no_node_and_a_changed_model_is_judged_anew(tmp_path, home):
    job = write_job(tmp_path, job=JOB.replace("recipe: simple_rnn", "build: 'model.py:build'"))
    (tmp_path / "model.py").write_text(ROTATING)

    run = tpuline_json("run", job, status=1)
    verdict = tpuline_json("check", job, status=1)

    assert (run["status"], run["nodes_left"]) == ("failed", 0)
    assert "'turn' (RandomRotation)" in run["error"]
    assert [call for call in read_journal(home) if call["method"] != "GET"] == []
    assert (verdict["ok"], verdict["cached"]) == (False, True)
    assert verdict["problems"][0].keys() == {"where", "why", "fix"}

    (tmp_path / "model.py").write_text("def build(spec):\n    return spec.width\n")
    assert "model.py, line 2: AttributeError" in tpuline("check", job, status=2).stderr


def test_a_batch_that_the_replicas_do_not_divide_exits_with_2_and_names_the_nearest(tmp_path):
    done = tpuline("check", write_job(tmp_path), "--set", "tpu.type=v3-8", "--set", "train.batch_size=65", status=2)
    assert "Use 64 or 72" in done.stderr


def test_a_script_is_not_compiled_and_cannot_be_compared(tmp_path):
    job = write_job(tmp_path, job="name: own\nscript: {run: echo hello}\n")
    assert "not compiled" in tpuline("check", job).stdout
    assert "cannot see inside a script" in tpuline("compare", job, status=2).stderr


def test_a_declared_node_is_not_taken_for_the_default_type(tmp_path):
    tpuline("init", "temperature", tmp_path)
    assert "Give --stack" in tpuline("check", tmp_path / "job.yaml", "--set", "tpu={node: lab}", status=2).stderr


CALLING_BACK = """
import keras
import numpy as np
import tensorflow as tf

def median(y, predicted):
    return tf.ensure_shape(tf.numpy_function(np.median, [predicted], tf.float32), [])

def build(spec):
    parts = [keras.layers.Flatten(), keras.layers.Dense(4, dtype="float64"), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input(spec.input_shape), *parts])
    model.compile("sgd", "mse", metrics=[median])
    return model
"""


@pytest.mark.slow
def test_a_model_that_no_tpu_takes_is_checked_and_trained_on_a_cpu_machine(tmp_path):
    text = JOB.replace("recipe: simple_rnn", "build: 'model.py:build'") + "machine: {type: n2-standard-8}"
    job = write_job(tmp_path, job=text, files={"model.py": CALLING_BACK})

    run, verdict = tpuline_json("run", job), tpuline_json("check", job)

    assert (run["status"], run["steps"], run["nodes_left"]) == ("succeeded", 16, 0)
    assert (verdict["ok"], verdict["cached"], verdict["device"], verdict["compiler"]) == (True, True, "CPU", None)
    [warning] = verdict["warnings"]
    assert "op by op" in warning["why"]
    assert "TPU" not in str(verdict)
    assert "since XLA refuses it" in tpuline("logs", run["run"]).stdout
