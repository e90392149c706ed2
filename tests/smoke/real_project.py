"""All of tpuline on a real Google Cloud project, in a stack of its own that it destroys. This costs money.

`make smoke` runs it. Its name keeps it out of `make test`.
"""

import os
import secrets
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from support import tpuline, tpuline_json
from support.stack import Pulumi, engine_variables, make_project, write_job

pytestmark = pytest.mark.timeout(2 * 3600)

TPU = {
    "type": os.environ.get("TPULINE_SMOKE_TYPE", "v5litepod-1"),
    "zones": [os.environ.get("TPULINE_SMOKE_ZONE", "us-west4-a")],
}
RENTING = {"tpu": TPU, "budget": {"hours": 1}}


def wait_for(found, minutes):
    deadline = time.monotonic() + 60 * minutes
    while not (result := found()):
        assert time.monotonic() < deadline, f"Nothing came of it in {minutes} minutes."
        time.sleep(10)
    return result


def ask(stack, *arguments, status=0):
    print("tpuline", *arguments)
    return tpuline_json(*arguments, "--stack", stack.name, cwd=stack.folder, status=status)


def configure(stack, **options):
    stack.configure(zones=TPU["zones"], force_destroy=True, **options)
    print(stack.up())


@pytest.fixture(scope="module")
def stack():
    project = os.environ.get("TPULINE_SMOKE_PROJECT") or pytest.exit("Set TPULINE_SMOKE_PROJECT to a project's ID.", 2)
    root = Path(tempfile.mkdtemp(prefix="tpuline-smoke-"))  # Kept, since it holds the state.
    stack = Pulumi(folder=root / "project", name=f"smoke-{secrets.token_hex(2)}", project=project)
    make_project(stack.folder)
    with patch.dict(os.environ, engine_variables(root)):
        print(
            f"\nIf this is killed, run:\ncd {stack.folder} && PULUMI_BACKEND_URL={os.environ['PULUMI_BACKEND_URL']} "
            f"PULUMI_CONFIG_PASSPHRASE= pulumi destroy --stack {stack.name}"
        )
        stack.pulumi("stack", "init", stack.name)
        try:
            configure(stack)
            yield stack
        finally:
            try:
                if left := [node["id"] for node in ask(stack, "tpu", "list", "--project", project)["nodes"]]:
                    ask(stack, "tpu", "delete", *left, "--project", project)
            finally:
                print(stack.pulumi("destroy", "--yes", "--skip-preview"))


@pytest.fixture
def job(stack, request):
    def write(script, **keys):
        name = request.node.name
        return write_job(stack.folder / name / "job.yaml", {"name": name, "script": {"run": script}} | RENTING | keys)

    return write


def test_doctor(stack, job):
    assert ask(stack, "doctor", job("true"))["ok"]


def test_training(stack):
    tpuline("init", "temperature", stack.folder / "temperature")
    file = stack.folder / "temperature" / "job.yaml"
    summary = ask(stack, "run", write_job(file, yaml.safe_load(file.read_text()) | RENTING), "--on", "vertex")
    assert summary["metrics"]["rmse"] < summary["baseline"]["rmse"]
    assert summary["nodes_left"] == 0
    assert "TPU" in summary["device"]


def test_deadline(stack):
    ask(stack, "tpu", "create", "--type", TPU["type"], "--zone", *TPU["zones"], "--hours", 0.2)
    wait_for(lambda: not ask(stack, "tpu", "list")["nodes"], minutes=30)


def test_cancel(stack, job):
    run = ask(stack, "run", job("echo asleep; sleep 3000"), "--on", "vertex", "--detach")["run"]
    wait_for(lambda: "asleep" in ask(stack, "logs", run)["log"], minutes=45)
    assert ask(stack, "cancel", run)["nodes_left"] == 0
    assert ask(stack, "tpu", "list")["nodes"] == []


def test_declared_node(stack, job):
    configure(stack, nodes={"lab": TPU})
    try:
        assert ask(stack, "run", job("true", tpu={"node": "lab"}), "--on", "vertex")["status"] == "succeeded"
        assert ask(stack, "tpu", "list")["nodes"] == []
        stack.up()
        assert [node["declared"] for node in ask(stack, "tpu", "list")["nodes"]] == ["lab"]
    finally:
        configure(stack)


def test_schedule(stack, job):
    file = job("true", schedule={"cron": "*/10 * * * *"})
    configure(stack, jobs=[str(file)])
    stack.up("--expect-no-changes")

    def ended():
        return [run["status"] for run in ask(stack, "runs", file.parent.name)["runs"] if run["report"]]

    assert wait_for(ended, minutes=60)[-1] == "succeeded"
