"""The main job, through the real command, KFP and the emulator."""

import csv
import json
import math
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from support import TPULINE, tpuline, tpuline_json
from support.journal import read_journal
from support.runs import JOB, days, processes_of, write_job
from support.stack import open_cloud
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.pipelines.local import EXECUTOR

NAME = '<b>"$(touch owned)" {{x}} [red]'
HEAVY = re.compile(r"\| +(tensorflow|keras|jax|kfp|pyarrow)$", re.MULTILINE)


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    # kfp.local rewrites both of these words in whatever it passes on.
    folder = tmp_path_factory.mktemp("main") / "python3 {{$.x}} é"
    home, job = folder / ".tpuline", folder / "job.yaml"
    tpuline("init", "temperature", folder)

    def command(*arguments, **options):
        users_own = {"KERAS_BACKEND": "jax", "TF_CPP_MIN_LOG_LEVEL": 0}
        return tpuline(*arguments, cwd=folder, TPULINE_HOME=home, **users_own, **options)

    def run(*arguments, **options):
        return command("run", job, "--set", f"name={json.dumps(NAME)}", *arguments, **options)

    done = run("--json", "--require-promotion")
    return SimpleNamespace(
        folder=folder, home=home, command=command, run=run, result=json.loads(done.stdout), display=done.stderr
    )


def test_the_model_beats_tomorrow_equals_today(main):
    with (main.folder / "seattle-weather.csv").open() as file:
        highs = [float(row["temp_max"]) for row in csv.DictReader(file)]
    baseline = math.dist(highs[-147:], highs[-148:-1]) / math.sqrt(147)
    assert main.result["baseline"] == {"rmse": pytest.approx(baseline)}
    assert main.result["metrics"]["rmse"] < baseline == pytest.approx(2.868, abs=0.001)
    assert main.result["model"] | {"version": 1, "promoted": True} == main.result["model"]
    assert Path(main.result["model"]["path"], "saved_model.pb").exists()


def test_the_node_was_really_rented_and_nothing_is_left(main):
    result = main.result
    assert (result["status"], result["attempts"], result["nodes_left"]) == ("succeeded", 1, 0)
    assert (result["steps"], result["device"]) == (50 * math.ceil((1168 - 8) / 16), "CPU")
    assert json.loads(main.command("tpu", "list", "--json").stdout)["nodes"] == []
    assert processes_of(main.home) == []


def test_a_pipe_gets_a_plain_line_for_each_step_and_the_log_gets_the_rest(main):
    steps = re.findall(r"^ok +(\w+)", main.display, re.MULTILINE)
    assert steps == ["convert", "check", "train", "export", "evaluate", "release"]
    assert not re.search("\x1b|tensorflow|WARNING", main.display)
    assert f"finished: step {main.result['steps']}" in main.command("logs", main.result["run"]).stdout


def test_predict_gives_a_winter_day_and_no_framework_noise(main):
    done = main.command("predict", NAME, "seattle-weather.csv", "--json")
    (answer,) = json.loads(done.stdout)["predictions"]
    assert 3 < answer["prediction"] < 10
    assert done.stderr == ""


def test_a_hostile_name_stays_text(main):
    assert NAME in main.display
    assert NAME in main.command("runs").stdout
    assert "touch" not in json.dumps(read_journal(main.home), default=vars)
    assert not list(main.folder.rglob("owned"))


def test_a_second_run_rents_nothing_and_imports_no_tensorflow(main):
    before = len(read_journal(main.home))
    done = main.run("--require-promotion", PYTHONPROFILEIMPORTTIME=1)
    assert ": unchanged" in done.stdout
    assert len(read_journal(main.home)) == before
    newest = json.loads(main.command("runs", "--json").stdout)["runs"][0]
    logs = (main.home / "kfp" / f"{newest['run']}.log").read_text() + main.command("logs").stdout
    assert {"kfp"} <= set(HEAVY.findall(done.stderr + logs)) <= {"kfp", "pyarrow"}


def test_help_and_a_bad_job_load_nothing_heavy(tmp_path):
    bad = write_job(tmp_path, job=JOB.replace("epochs", "epoch"))
    for done in (
        tpuline("--help", PYTHONPROFILEIMPORTTIME=1),
        tpuline("run", bad, status=2, PYTHONPROFILEIMPORTTIME=1),
    ):
        assert "| tpuline.cli.main" in done.stderr
        assert HEAVY.findall(done.stderr) == []


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--set", "data.windw=4"], "Did you mean 'window'?"),
        (["--set", "data.source=day.csv"], "days.csv"),
        (["--set", "data.target=hihg"], "Did you mean 'high'?"),
        (["--set", "data.window=400"], "Lower data.window"),
        (["--replicas", "6"], "Use 12 or 18."),
        (["--fault", "preempt"], "preempt@STEP"),
    ],
)
def test_bad_input_exits_with_2_names_the_fix_and_rents_nothing(tmp_path, home, arguments, fix):
    result = tpuline_json("run", write_job(tmp_path), *arguments, status=2)
    assert result["status"] == "failed"
    assert fix in result["error"]
    assert read_journal(home) == []


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "job.yaml").write_text("mine")
    assert "overwrites nothing" in tpuline("init", "temperature", tmp_path, status=2).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.fixture
def training(tmp_path, home):
    """A run that would train for hours, once it is under way."""
    command = [TPULINE, "run", write_job(tmp_path, days(100)), "--set", "train.steps=100000000", "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        while not any('"training"' in beat.read_text() for beat in home.glob("nodes/*/heartbeat-0.json")):
            assert process.poll() is None
            time.sleep(0.1)
        yield process
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)


def assert_ended_cleanly(process, home, cause, status="failed"):
    result = json.load(process.stdout)
    assert (process.wait(), result["status"], result["nodes_left"], result["model"]) == (1, status, 0, None)
    assert cause in result["error"]
    assert processes_of(home) == []
    assert tpuline_json("tpu", "list")["nodes"] == []
    assert [run["status"] for run in tpuline_json("runs")["runs"]] == [status]


@pytest.mark.slow
def test_ctrl_c_cancels_the_run_and_leaves_nothing(training, home):
    os.killpg(training.pid, signal.SIGINT)
    assert_ended_cleanly(training, home, "cancelled", "cancelled")


@pytest.mark.slow
def test_a_second_ctrl_c_leaves_nothing_though_the_step_does_not_answer(training, home):
    for step in training.children(recursive=True):
        if EXECUTOR in step.cmdline():
            step.suspend()
    for _ in range(2):
        os.killpg(training.pid, signal.SIGINT)
        time.sleep(0.5)
    assert_ended_cleanly(training, home, "cancelled", "cancelled")


@pytest.mark.slow
def test_a_closed_terminal_cancels_a_local_run_and_leaves_nothing(tmp_path, home):
    job = write_job(tmp_path, job="name: own\nscript: {run: echo begun; sleep 600}\n")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([TPULINE, "run", job, "--json"], start_new_session=True, **pipes) as process:
        next(line for line in process.stderr if "begun" in line)
        os.killpg(process.pid, signal.SIGHUP)
        assert_ended_cleanly(process, home, "cancelled", "cancelled")


def test_a_damaged_emulator_is_named_and_its_run_is_not_left_open(tmp_path, home):
    (home / "emulator").mkdir(parents=True)
    (home / "emulator/state.json").write_text('{"resources": {')
    assert "state.json is damaged" in tpuline("run", write_job(tmp_path), status=1).stderr
    assert [run["status"] for run in tpuline_json("runs")["runs"]] == ["failed"]


@pytest.mark.slow
def test_a_local_run_in_a_stacks_bucket_stays_local_and_leaves_the_stacks_deployment(tmp_path, home):
    job = write_job(tmp_path, job="name: own\nscript: {run: echo hello}\n")
    with open_cloud(tmp_path) as cloud:
        bucket = open_bucket(cloud.deployment.bucket)
        before = bucket.read(layout.DEPLOYMENT)
        assert tpuline_json("run", job, TPULINE_BUCKET=bucket.url)["status"] == "succeeded"
        assert bucket.read(layout.DEPLOYMENT) == before
    assert {call["path"].partition("/projects/")[2].split("/")[0] for call in read_journal(home)} == {"local"}


@pytest.mark.slow
def test_a_trainer_crash_fails_the_run_and_leaves_nothing(training, home):
    for process in psutil.process_iter(["cmdline"]):
        line = " ".join(process.info["cmdline"] or [])
        if "tpuline.trainer.worker" in line and str(home) in line:
            process.send_signal(signal.SIGSEGV)
    assert_ended_cleanly(training, home, "Segmentation fault")
