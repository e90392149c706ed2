"""Retraining through whole runs: six months of Melbourne's temperatures on a schedule, and a person on call."""

import csv
import json
import subprocess

import numpy as np
import pytest

from support import TPULINE, shared_data, tpuline, tpuline_json
from support.checks import customers
from support.journal import read_journal
from support.replay import replay, stored_request
from support.runs import write_job
from tpuline.cloud.clients import Apis
from tpuline.cloud.clock import Clock
from tpuline.cloud.emulator.local import local_deployment, serve
from tpuline.cloud.leasing.fleet import holdings
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.run import read_records
from tpuline.pipelines.plan import make_plan
from tpuline.serving.registry.versions import read_registry

pytestmark = pytest.mark.slow

JOB = """name: melbourne
data: {kind: timeseries, source: melbourne.csv, target: Temp}
model: {recipe: simple_rnn}
train: {epochs: 6, batch_size: 32, checkpoint_steps: 100}
schedule: {cron: "0 3 1 * *"}
"""
FAHRENHEIT, RUINOUS_RATE, PREEMPTED, NO_NEW_DATA = 3, 4, 5, 6
"""Months. In the first two, nothing goes wrong."""


@pytest.mark.real_files
def test_a_schedule_left_alone_rents_only_for_good_new_data_and_never_serves_a_worse_model(tmp_path, home):
    with shared_data("timeseries/daily-min-temperatures.csv").open() as file:
        header, *rows = csv.reader(file)
    (tmp_path / "job.yaml").write_text(JOB)
    bucket = local_bucket()
    deployment = local_deployment(bucket)

    def deliver(month):
        def reading(day, celsius):
            return float(celsius) * 1.8 + 32 if month == FAHRENHEIT and day >= f"1990-{month:02}" else celsius

        known = [(day, reading(day, celsius)) for day, celsius in rows if day[:7] <= f"1990-{month:02}"]
        with (tmp_path / "melbourne.csv").open("w") as file:
            csv.writer(file).writerows([header, *known])

    def schedule(*overrides):
        draft = make_plan(tmp_path / "job.yaml", overrides)
        draft.store(bucket)
        return stored_request(deployment, draft)

    deliver(1)
    usual, ruinous = schedule(), schedule("train.learning_rate=0.5")
    records, rented, served = {}, {}, {}
    for month in range(1, 7):
        if month != NO_NEW_DATA:
            deliver(month)
        calls = len(read_journal(home))
        with serve(home, ["preempt@250"] if month == PREEMPTED else []):
            replay(ruinous if month == RUINOUS_RATE else usual)
            rented[month] = len(read_journal(home)) > calls
            assert holdings(Apis(deployment), Clock()) == []
        records[month], served[month] = read_records(bucket)[0], read_registry(bucket, "melbourne").current

    statuses = dict.fromkeys(records, "succeeded") | {NO_NEW_DATA: "unchanged", FAHRENHEIT: "failed"}
    assert {month: record.status for month, record in records.items()} == statuses
    assert [month for month in rented if not rented[month]] == [FAHRENHEIT, NO_NEW_DATA]
    assert "column 'Temp' moved" in records[FAHRENHEIT].failure.message
    assert records[FAHRENHEIT].user == "a schedule"
    assert not records[RUINOUS_RATE].model.promoted
    assert records[PREEMPTED].receipt.resumed_from == [200]
    for month in (NO_NEW_DATA, FAHRENHEIT, RUINOUS_RATE):
        assert served[month] == served[month - 1]
    assert all(version.metrics["rmse"] < version.baseline["rmse"] for version in served.values())
    assert "not worse than version 1" in records[2].model.reason
    listed = tpuline_json("models", "melbourne")
    assert (len(listed["versions"]), listed["current"]) == (4, served[6].version)


OWN_MODEL = """import keras


def build(spec):
    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(spec.outputs)])
    model.compile(keras.optimizers.Adam(0.05), **spec.objective())
    return model
"""


def test_a_job_started_twice_rents_once_and_its_run_is_repeated_from_the_bucket_alone(tmp_path, home):
    job = {
        "name": "churn",
        "data": {"kind": "table", "source": "rows.csv", "target": "churn", "key": ["id"]},
        "model": {"build": "model.py:build"},
        "train": {"steps": 60},
        "gate": {"slices": ["plan"]},
    }
    files = {"rows.csv": customers(1500).to_csv(index=False), "model.py": OWN_MODEL}
    file = write_job(folder := tmp_path / "job", job=job, files=files)
    for command in "init", "add .", "-c user.name=a -c user.email=a@example.org commit -m job":
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)

    both = [subprocess.Popen([TPULINE, "run", file, "--json"], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = sorted((json.loads(each.communicate()[0]) for each in both), key=lambda run: run["status"])
    assert [(run["status"], len(run["nodes"])) for run in (first, second)] == [("succeeded", 1), ("unchanged", 0)]
    page = (home / f"runs/{first['run']}/report.html").read_text()
    assert all(title in page for title in ("By plan", "Calibration of churn: yes", "Importance"))

    (folder / "model.py").write_text(OWN_MODEL + "# edited\n")
    customers(300).to_csv(folder / "rows.csv", index=False)
    short = tpuline_json("run", file, "--set", "train.steps=70", status=1, GITHUB_ACTOR="ada")
    assert (short["nodes"], "shrunk from 1,500 rows to 300" in short["error"]) == ([], True)
    shown = tpuline_json("show", short["run"])
    assert (shown["user"], shown["git"]["dirty"], shown["job"]["train"]["batch_size"]) == ("ada", True, 32)
    assert shown["sources"][0]["address"] == str(folder / "rows.csv")
    changes = {each["key"]: (each["a"], each["b"]) for each in tpuline_json("diff", "churn:1", short["run"])["changes"]}
    assert changes["train.steps"] == (60, 70)
    assert changes.keys() >= {"code.model.py", "sources.rows.csv", "dataset.examples.train", "metrics.accuracy"}
    assert "nothing to repeat" in tpuline("run", "--again", short["run"], status=2).stderr

    for name in "job.yaml", *files:
        (folder / name).unlink()
    again = tpuline_json("run", "--again", "churn:1")
    assert (again["again"], again["metrics"], again["model"]["promoted"]) == (first["run"], first["metrics"], False)
    weights = [np.load(home / f"runs/{run['run']}/weights.npz") for run in (first, again)]
    assert all(np.array_equal(weights[0][name], weights[1][name]) for name in weights[0])
    assert tpuline_json("diff", first["run"], again["run"])["changes"] == []
