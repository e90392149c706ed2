"""Today's code opens what the release stored. Only the public surface and the stored formats are used."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from release.public import LISTINGS, PREDICTIONS, ask
from release.resuming import assert_ends_as_the_undisturbed_run

from support import tpuline_json

MODELS = ("table", "series", "own", "text", "images", "generator", "tfrecords")
LAST_STEPS = """
import sys
from kfp import dsl
from tpuline.components.evaluate.component import evaluate
from tpuline.components.export.component import export

for run, plan, execution in zip(*[iter(sys.argv[2:])] * 3):
    common = dict(bucket=sys.argv[1], plan=plan, execution=execution, run=run)
    export.python_func(**common, weights=dsl.Model(), model=(model := dsl.Model()))
    evaluate.python_func(**common, model=model, scores=dsl.Metrics())
"""


def assert_holds(now, then, path=""):
    """All that the release answered is still there, with numbers as near as two CPUs come."""
    if isinstance(then, dict):
        for key in then:
            assert key in now, f"{path}.{key}"
            assert_holds(now[key], then[key], f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{path}[{place}]")
    else:
        assert now == (pytest.approx(then, rel=1e-3, abs=1e-5) if isinstance(then, float) else then), path


def records(home):
    """The oldest first."""
    found = (json.loads(file.read_text()) for file in home.glob("runs/*/record.json"))
    return sorted(found, key=lambda record: record["started"])


def first_finished(home, name):
    return next(record for record in records(home) if (record["name"], record["status"]) == (name, "succeeded"))


def save(home, record):
    (home / "runs" / record["run"] / "record.json").write_text(json.dumps(record))


@pytest.mark.parametrize("line", LISTINGS)
def test_runs_versions_and_logs_are_listed_as_they_were(line, answers):
    now, then = ask(line), answers[line]
    for run in then.get("runs", ()):
        if run["status"] == "running":  # Only the machine that ran it, which this one now is, knows of the kill.
            run.update(status="failed", failed_step="train")
            del run["error"]
    assert_holds(now, then)


def test_every_run_has_a_report_with_its_score(stored, home):
    for record in records(home):
        page = Path(ask(f"report {record['run']}")["path"]).read_text()
        assert record["run"] in page
        assert [name for name, value in record["evaluation"]["metrics"].items() if f"{value:.4g}" not in page] == []


@pytest.mark.parametrize("line", PREDICTIONS)
def test_each_model_answers_as_it_did(line, answers):
    now = ask(line)
    assert_holds(now, answers[line])
    if "samples" in now:
        assert np.asarray(Image.open(now["samples"])).std() > 0


def test_a_rollback_holds_and_can_be_undone_and_done_again(stored, home):
    listed = ask("models table")
    assert listed["held"] and [each["version"] for each in listed["history"]] == [1, 2, 1]
    config = home / "models/table/serving.config"
    assert (ask("promote table 2")["current"], "versions: 2" in config.read_text()) == (2, True)
    assert (ask("rollback table")["current"], "versions: 1" in config.read_text()) == (1, True)


def test_old_versions_are_shown_set_side_by_side_and_scored(stored):
    assert ask("show table:1")["job"]["model"]["recipe"] == "mlp"
    assert "metrics.rmse" in [change["key"] for change in ask("diff table:1 table:2")["changes"]]
    source = ask("show table:1")["job"]["data"]["source"].rpartition("/jobs/")[2]
    assert all(each["importance"] for each in ask(f"evaluate table jobs/{source} --version 1 --version 2")["versions"])


@pytest.mark.slow
def test_old_weights_export_to_the_same_model_and_old_datasets_of_each_kind_score_it_the_same(answers, home):
    finished = [first_finished(home, name) for name in MODELS]
    for record in finished:
        shutil.rmtree(home / "runs" / record["run"] / "export")
        save(home, record | {"evaluation": {}})
    runs = [word for record in finished for word in (record["run"], record["plan"], record["execution"] or "again")]
    subprocess.run([sys.executable, "-P", "-c", LAST_STEPS, home, *runs], check=True)

    listed = {run["run"]: run for run in ask("runs")["runs"]}
    for record in finished:
        name, then = record["name"], record["evaluation"]
        assert_holds(listed[record["run"]], {key: then[key] for key in ("metrics", "baseline")}, name)
        line = next(line for line in PREDICTIONS if line.split()[1] == name)
        assert_holds(ask(line.replace(name, f"home/runs/{record['run']}/export", 1)), answers[line], name)


@pytest.mark.slow
def test_a_new_model_is_judged_against_the_old_one(stored):
    import tpuline

    assert not ask("promote table 1")["held"]
    worse = tpuline.run("jobs/table.yaml", {"train.steps": 12})
    better = tpuline.run("jobs/table.yaml", {"train.steps": 150})
    assert worse["metrics"]["rmse"] < worse["baseline"]["rmse"]
    assert [(run["model"]["version"], run["model"]["promoted"]) for run in (worse, better)] == [(3, False), (4, True)]
    assert all("version 1" in run["model"]["reason"] for run in (worse, better))
    assert ask("rollback table")["current"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("edited", [False, True], ids=["as it was", "on the job file's present code"])
def test_the_killed_run_resumes_to_the_weights_of_an_undisturbed_one(edited, stored, home):
    """The node runs the tpuline that the plan names. test_newer.py resumes the same run on today's."""
    [killed] = [record for record in records(home) if not record["ended"]]
    if edited:
        with (stored / "jobs/own/model.py").open("a") as code:
            code.write("print('as it is now')\n")

    result = tpuline_json("run", *["jobs/own/own.yaml"] * edited, "--resume", killed["run"])

    assert_ends_as_the_undisturbed_run(result, home)
    [plan] = [record["plan"] for record in records(home) if record["run"] == killed["run"]]
    assert (plan != killed["plan"], "as it is now" in ask(f"logs {killed['run']}")["log"]) == (edited, edited)


def test_a_scripts_old_output_and_checkpoint_come_home(stored):
    assert "given.json" in ask("fetch script out")["files"]
    assert (ask("fetch script kept --checkpoint")["files"], (stored / "kept/state").read_text()) == (["state"], "done")


@pytest.mark.slow
def test_a_script_is_given_what_it_was_given_and_follows_its_old_version(answers):
    then = next(run for run in answers["runs"]["runs"] if run["name"] == "script")
    now = tpuline_json("run", "jobs/script/script.yaml", "--force")
    given = [set(json.loads(Path(run["output"], "given.json").read_text())) for run in (then, now)]
    assert given[0] <= given[1]
    assert (now["metrics"], now["model"]["version"]) == ({"accuracy": 0.75}, 2)
    assert "version 1" in now["model"]["reason"]
