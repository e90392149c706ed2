"""All of tpuline on a real Google Cloud project, in a stack of its own that it destroys. This costs money.

`make smoke` runs it. Its name keeps it out of `make test`. Each test stands in docs/cloud.md, beside what it tries.
"""

import json
import os
import secrets
import subprocess
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import requests
import yaml

from support import ROOT, tpuline, tpuline_json
from support.runs import write_job
from support.stack import Pulumi, engine_variables, make_project
from tpuline.cloud.rest import Rest
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3 * 3600)]

TPU = {
    "type": os.environ.get("TPULINE_SMOKE_TYPE", "v5litepod-1"),
    "zones": [os.environ.get("TPULINE_SMOKE_ZONE", "us-west4-a")],
}
RENTING = {"tpu": TPU, "budget": {"hours": 1}}
ROWS = "x,y\n" + "".join(f"{row}.5,{row % 7}.5\n" for row in range(200))


def given(name, what):
    """What a project alone does not provide."""
    if not (value := os.environ.get(f"TPULINE_SMOKE_{name}")):
        print(reason := f"Not tried. Set TPULINE_SMOKE_{name} to {what}.")
        pytest.skip(reason)
    return value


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


def succeeds(stack, file, *backend):
    summary = ask(stack, "run", file, "--on", *(backend or ["vertex"]))
    assert (summary["status"], summary["nodes_left"]) == ("succeeded", 0)
    return summary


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
    def write(command, requirements=None, **keys):
        name, script = request.node.name, {"run": command, "requirements": requirements}
        return write_job(stack.folder / name, job={"name": name, "script": script} | RENTING | keys)

    return write


def test_resources(stack):
    configure(stack, alert_email="smoke@example.com", github={"repository": "example/tpuline-smoke"})
    stack.up("--expect-no-changes")


def test_budget(stack):
    billing = {"account": given("BILLING", "a billing account's ID"), "monthly": 1000}
    configure(stack, billing=billing, alert_email="smoke@example.com")
    stack.up("--expect-no-changes")


def test_doctor(stack, job):
    checks = ask(stack, "doctor", job("true"))["checks"]
    assert [each for each in checks if "quota" in each["check"] and each["fix"]] == []


def train(stack, name, tpu=None, device="TPU", **sections):
    tpuline("init", "temperature", stack.folder / name)
    file = stack.folder / name / "job.yaml"
    keys = {"name": name, "tpu": tpu, "budget": {"hours": 1, "usd": 25}} | sections
    configure(stack, jobs=[str(write_job(file.parent, job=yaml.safe_load(file.read_text()) | keys))])
    summary = succeeds(stack, file)
    assert summary["metrics"]["rmse"] < summary["baseline"]["rmse"]
    assert device in summary["device"]
    print(f"{name}: a peak of {summary['peak_bytes']} bytes, where the check had {summary['hbm_bytes']}")


def test_training(stack):
    train(stack, "one-host", TPU)
    train(stack, "swept", TPU, sweep={"trials": 11, "space": {"train.learning_rate": {"log": [1e-4, 1e-2]}}})


def test_slice(stack):
    train(stack, "slice", TPU | {"type": given("SLICE", "a type with several hosts, such as v5litepod-16")})


def test_machine(stack):
    train(stack, "machine", device="CPU", machine={"type": "n2-standard-8"})
    ask(stack, "tpu", "create", "--type", "n2-standard-8", "--hours", 0.1)
    queue = ["gcloud", "tasks", "queues", "pause", stack.deployment().queue]
    subprocess.run(queue, check=True)  # So that only Google's own limit can delete it.
    try:
        wait_for(lambda: not ask(stack, "tpu", "list")["nodes"], minutes=15)
    finally:
        subprocess.run([*queue[:3], "resume", queue[-1]], check=True)


def test_gpu(stack):
    machine = {"type": given("GPU", "a GPU type, such as g2-standard-8")}
    for engine in "tensorflow", "jax":
        train(stack, f"gpu-{engine}", device="GPU", machine=machine, train={"engine": engine})


def test_tpu_on_compute(stack):
    tpu = {"type": given("COMPUTE_TPU", "a TPU type of one host, such as v6e-1"), "api": "compute"}
    train(stack, "tpu-on-compute", tpu, train={"engine": "jax"})


def test_flex(stack):
    tpu = {"type": given("FLEX", "a TPU type that both APIs have, such as v6e-1"), "flex": True}
    for api in "tpu", "compute":
        train(stack, f"flex-{api}", tpu | {"api": api}, train={"engine": "jax"})


def test_reservation(stack, job):
    section = yaml.safe_load(given("RESERVATION", "`tpu: {type: T, zones: [Z], reservation: NAME}`, or a `machine`"))
    configure(stack, jobs=[str(file := job("true", **{"tpu": None} | section))])
    succeeds(stack, file)


def test_deadline(stack):
    ask(stack, "tpu", "create", "--type", TPU["type"], "--zone", *TPU["zones"], "--hours", 0.2)
    wait_for(lambda: not ask(stack, "tpu", "list")["nodes"], minutes=30)


def test_ssh(stack):
    [node] = ask(stack, "tpu", "create", "--type", TPU["type"], "--zone", *TPU["zones"], "--hours", 0.5)["nodes"]
    try:
        command = ("tpu", "ssh", node["id"], "--stack", stack.name, "--", "echo $((6 * 7))")
        assert "42" in tpuline(*command, cwd=stack.folder).stdout.split()
    finally:
        ask(stack, "tpu", "delete", node["id"])


def test_cancel(stack, job):
    script = """trap 'echo saved > "$TPULINE_CHECKPOINTS/last"; exit' TERM; echo asleep; sleep 3000 & wait"""
    run = ask(stack, "run", job(script, tpu=TPU | {"queued": True}), "--on", "vertex", "--detach")["run"]
    wait_for(lambda: "asleep" in ask(stack, "logs", run)["log"].split(), minutes=45)
    assert ask(stack, "cancel", run)["nodes_left"] == 0
    assert ask(stack, "tpu", "list")["nodes"] == []
    bucket = open_bucket(stack.deployment().bucket)
    assert b"saved\n" in [bucket.read(entry.key) for entry in bucket.entries(layout.checkpoints(run))]


def test_declared_node(stack, job):
    configure(stack, nodes={"lab": TPU})
    try:
        stack.up("--expect-no-changes")
        for after, states in (("stop", ["STOPPED"]), ("delete", [])):
            ask(stack, "run", job(f"echo {after}", tpu={"node": "lab", "after": after}), "--on", "vertex")
            assert [node["state"] for node in ask(stack, "tpu", "list")["nodes"]] == states
        stack.up()
        assert [node["declared"] for node in ask(stack, "tpu", "list")["nodes"]] == ["lab"]
    finally:
        configure(stack)


def test_schedule(stack, job):
    """The job is then changed to one that fails, which the alert's filter must find."""
    every_ten_minutes = {"cron": "*/10 * * * *"}

    def fires(script, status):
        file = job(script, schedule=every_ten_minutes)
        configure(stack, jobs=[str(file)])
        runs = ("runs", file.parent.name)
        wait_for(lambda: any(run["report"] and run["status"] == status for run in ask(stack, *runs)["runs"]), 55)

    try:
        fires("true", "succeeded")
        stack.up("--expect-no-changes")
        fires("false", "failed")
        rest, project = Rest(), f"projects/{stack.project}"
        policies = rest.listing("monitoring", f"v3/{project}/alertPolicies", "alertPolicies")
        [alert] = (each for each in policies if each["displayName"].startswith(f"tpuline-{stack.name}-"))
        query = {"resourceNames": [project], "filter": alert["conditions"][0]["conditionMatchedLog"]["filter"]}
        query["orderBy"] = "timestamp desc"
        wait_for(lambda: rest.ask("logging", "v2/entries:list", query).get("entries"), minutes=10)
        configure(stack, jobs=[str(job("false", schedule=every_ten_minutes | {"paused": True}))])
        resources = json.loads(stack.pulumi("stack", "export"))["deployment"]["resources"]
        assert [each["outputs"]["state"] for each in resources if each["type"].startswith("gcp:colab")] == ["PAUSED"]
    finally:
        configure(stack)


def test_idle_node(stack, job):
    file = job("echo here > mark", tpu=TPU | {"idle_minutes": 10})
    first, second = (ask(stack, "run", file, "--force") for _ in range(2))
    assert (first["reused_node"], second["reused_node"]) == (False, True)
    shown = tpuline("tpu", "ssh", second["run"], "--stack", stack.name, "--", "cat mark", cwd=stack.folder).stdout
    assert ("here" in shown, ask(stack, "cancel", second["run"])["nodes_left"]) == (True, 0)
    [node] = ask(stack, "tpu", "create", "--hours", "1", "--type", TPU["type"], "--zone", TPU["zones"][0])["nodes"]
    succeeds(stack, job("true", tpu={"node": node["id"], "after": "delete"}), "local")


def test_dataflow(stack, job):
    bucket = open_bucket(stack.deployment().bucket)
    bucket.write("smoke/rows.csv", ROWS.encode())
    data = {"kind": "table", "source": bucket.locate("smoke/rows.csv"), "target": "y", "engine": "beam"}
    configure(stack, jobs=[str(file := job('ls "$TPULINE_DATA"/manifest.json', data=data))])
    succeeds(stack, file)


def test_secret(stack, job):
    value = secrets.token_hex()
    gcloud = ["gcloud", "--quiet", "--project", stack.project]
    subprocess.run([*gcloud, "services", "enable", "secretmanager.googleapis.com"], check=True)
    subprocess.run([*gcloud, "secrets", "create", stack.name, "--data-file=-"], input=value, text=True, check=True)
    try:
        file = job('test "${#TOKEN}" = 64 && echo "$TOKEN"', secrets={"TOKEN": stack.name})
        configure(stack, jobs=[str(file)])
        assert value not in ask(stack, "logs", succeeds(stack, file)["run"])["log"]
    finally:
        configure(stack)
        subprocess.run([*gcloud, "secrets", "delete", stack.name], check=True)


def test_endpoint(stack, job):
    """With no model yet, a 503 in the server's own words shows that it runs, and only for those who sign in."""
    configure(stack, jobs=[str(job("true", serve={}))])
    stack.up("--expect-no-changes")
    [url] = json.loads(stack.pulumi("stack", "output", "--json"))["endpoints"].values()
    token = subprocess.check_output(["gcloud", "auth", "print-identity-token"], text=True).strip()
    assert requests.get(url, timeout=300).status_code == 403
    assert "is promoted yet" in requests.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=300).text


def test_package_index(stack, job):
    index = given("INDEX", "the address of a repository in Artifact Registry that mirrors the public index")
    file = job("python -c 'import six'", "requirements.txt")
    file.with_name("requirements.txt").write_text("six")
    configure(stack, package_index=index)
    try:
        succeeds(stack, file)
    finally:
        configure(stack)


def test_image(stack, job, monkeypatch):
    image = given("IMAGE", "a name to push to in the project's Artifact Registry")
    subprocess.run(["docker", "build", "--platform=linux/amd64", "--push", "--tag", image, ROOT], check=True)
    monkeypatch.setenv("TPULINE_IMAGE", image)
    succeeds(stack, job("true"))


def test_kubeflow(stack, job):
    host = given("KFP", "the address of Kubeflow Pipelines on the project's GKE cluster, which kubectl must reach")
    configure(stack, kubernetes_account="kubeflow/pipeline-runner")
    annotate = ["kubectl", "annotate", "--namespace", "kubeflow", "serviceaccount", "pipeline-runner"]
    # Without --overwrite, this fails where the account is already in use.
    subprocess.run([*annotate, f"iam.gke.io/gcp-service-account={stack.deployment().pipeline_account}"], check=True)
    try:
        succeeds(stack, job("true"), "kfp", "--host", host)
    finally:
        subprocess.run([*annotate, "iam.gke.io/gcp-service-account-"], check=True)
