"""Whole runs with a secret, and then a search of all that they left."""

import json
import zipfile

import pytest

from support import tpuline
from support.runs import days, write_job

VALUE = "correct-horse-battery"
SCRIPT = """name: fetch
secrets: {HUB_TOKEN: hub-token}
script:
  run: |
    echo "signing in with $HUB_TOKEN, of ${#HUB_TOKEN} letters" | tee $TPULINE_OUTPUT/log.txt
    env >&2
    echo $MIRROR
    exit $STATUS
  env: {STATUS: 0, DB_PASSWORD: plain}
"""
MODEL = """name: days
secrets: {HUB_TOKEN: hub-token}
data: {kind: timeseries, source: days.csv, target: high}
model: {build: "model.py:build"}
train: {epochs: 1}
"""
BUILD = """import os
import keras
import tensorflow as tf

def build(spec):
    token = os.environ["HUB_TOKEN"]
    print("signing in with", token)
    if token.endswith("expired"):
        raise PermissionError(f"401 for https://hub.example/?token={token}")

    class Flat(keras.layers.Flatten):
        def call(self, x):
            if token.endswith("refused"):
                x = tf.ensure_shape(tf.numpy_function(lambda rows: rows, [x], x.dtype), x.shape)
            return super().call(x)

    flat = Flat(name=token if token.endswith(("refused", "named")) else None)
    model = keras.Sequential([keras.Input(spec.input_shape), flat, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model
"""


@pytest.fixture
def command(tmp_path, home):
    """Runs tpuline on the job, and looks for the value in its output and in every file and bundle."""

    def command(*arguments, status=0, **variables):
        done = tpuline(*arguments, "--json", status=status, cwd=tmp_path / "job", **variables)
        assert VALUE not in done.stdout + done.stderr
        files = [file for file in tmp_path.rglob("*") if file.is_file()]
        assert [file for file in files if VALUE.encode() in file.read_bytes()] == []
        for file in filter(zipfile.is_zipfile, files):
            with zipfile.ZipFile(file) as archive:
                assert not any(VALUE.encode() in archive.read(name) for name in archive.namelist())
        return json.loads(done.stdout)

    (tmp_path / "job").mkdir()
    return command


@pytest.mark.slow
def test_a_script_that_prints_its_secret_leaves_no_trace(tmp_path, command):
    (tmp_path / "job/job.yaml").write_text(SCRIPT)
    assert "DB_PASSWORD" in str(command("check", "job.yaml")["warnings"])
    refused = command("run", "job.yaml", status=2)
    assert ("Export HUB_TOKEN" in refused["error"], refused["nodes"]) == (True, [])

    summary = command("run", "job.yaml", HUB_TOKEN=VALUE, MIRROR="laptop", UNRELATED="1")
    assert f"signing in with ***, of {len(VALUE)} letters" in command("logs", "fetch")["log"]
    exposed, written, borrowed = summary["warnings"]
    assert "script.env.DB_PASSWORD: This looks like a secret" in exposed
    assert "output/log.txt" in written
    assert "variables MIRROR, which a node will not have" in borrowed

    failing = "script.run=echo refused $HUB_TOKEN; false"
    assert "refused ***" in command("run", "job.yaml", "--set", failing, status=1, HUB_TOKEN=VALUE)["error"]
    command("report", "fetch")


@pytest.mark.slow
def test_build_sees_the_secret_in_every_step_and_a_refusal_for_it_is_not_remembered(tmp_path, command):
    write_job(tmp_path / "job", days(120), MODEL)
    (tmp_path / "job/model.py").write_text(BUILD)
    assert "token=***" in str(command("check", "job.yaml", status=2, HUB_TOKEN=f"{VALUE}-expired"))
    assert "***" in str(command("check", "job.yaml", status=1, HUB_TOKEN=f"{VALUE}-refused")["problems"])
    named = command("run", "job.yaml", status=2, HUB_TOKEN=f"{VALUE}-named")
    assert ("holds a secret's value" in named["error"], named["nodes"]) == (True, [])
    assert command("run", "job.yaml", HUB_TOKEN=VALUE)["status"] == "succeeded"
    assert "signing in with ***" in command("logs", "days")["log"]
