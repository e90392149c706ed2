"""One stack's life, under the real engine: up, runs through every way of starting one, and destroy.

Each fixture is a stage that follows the one before it, and keeps what its tests look at.
"""

import os
import re
import time
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import yaml

from support import discovery, iam, pretrained, replay, tpuline, tpuline_json
from support.journal import read_journal
from support.kubeflow import serve_kubeflow
from support.runs import write_job
from support.stack import PROJECT, open_stack
from tpuline.client.runs.lookup import find_record
from tpuline.cloud.clients import Apis
from tpuline.cloud.nodes import new_order
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.run import read_records
from tpuline.job import layout
from tpuline.job.tpu import Tpu

pytestmark = pytest.mark.slow

YOU = "you@example.com"
COUNT = {
    "name": "count",
    "data": {"kind": "table", "source": "gs://readings/rows.csv", "target": "y"},
    "script": {"run": 'ls "$TPULINE_DATA" > "$TPULINE_OUTPUT/files"; touch "$TPULINE_CHECKPOINTS/done"'},
    "tpu": {"zones": ["us-west4-a"], "spot": True},
    "schedule": {"cron": "10 10 * * *", "timezone": "Europe/Amsterdam"},
}
TUNE = {
    "name": "tune",
    "data": {"kind": "chat", "source": "chats.jsonl", "window": 64},
    "model": {"pretrained": "gs://models/tiny llama", "lora": 8, "options": {"lora_layers": ["proj"]}},
    "train": {"steps": 30, "learning_rate": 0.02},
}


def as_you(*arguments, status=0):
    return tpuline_json(*arguments, "--stack", "stack.json", status=status, **replay.acting_as(YOU))


def your_bucket(url):
    with patch.dict(os.environ, replay.acting_as(YOU)):
        return open_bucket(url)


def publish_rows(count):
    rows = "".join(f"{number},{number % 7}.5\n" for number in range(count))
    your_bucket("gs://readings").write("rows.csv", f"x,y\n{rows}".encode())


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with open_stack(tmp_path_factory.mktemp("stack")) as stack, pytest.MonkeyPatch.context() as scope:
        scope.chdir(stack.folder)
        # The emulator's nodes inherit this process's environment.
        for name, value in replay.acting_as(f"tpuline-dev-node@{PROJECT}.iam.gserviceaccount.com").items():
            scope.setenv(name, value)
        yield stack


@pytest.fixture(scope="module")
def created(stack):
    tpuline("init", "temperature", "temperature")
    main = yaml.safe_load((stack.folder / "temperature/job.yaml").read_text())
    write_job("temperature", job=main | {"tpu": {"node": "lab"}})
    write_job("count", job=COUNT)
    write_job("tune", job=TUNE, files={"chats.jsonl": pretrained.chats(200)})
    stack.configure(
        jobs=["temperature/job.yaml", "count/job.yaml", "tune/job.yaml"],
        nodes={"lab": {"type": "v3-8", "zones": ["europe-west4-a"]}},
        alert_email=YOU,
        convert_cpus=8,
        billing={"account": "0123AB-4567CD-89EF01", "monthly": 50},
        kubernetes_account="kubeflow/pipeline-runner",
    )
    preview, before = stack.pulumi("preview"), dict(stack.provider.resources)
    stack.up()
    (stack.folder / "stack.json").write_text(stack.pulumi("stack", "output", "--json"))
    resources = deepcopy(stack.provider.resources)
    deployment = stack.deployment()
    return SimpleNamespace(
        preview=preview,
        made_by_preview=before,
        second=stack.up("--expect-no-changes"),
        of_kind=lambda wanted: [properties for kind, properties in resources.values() if kind == wanted],
        nodes=stack.nodes(),
        schedules=list(stack.google.schedules.values()),
        deployment=deployment,
        bucket=your_bucket(deployment.bucket),
    )


def test_the_preview_makes_nothing_and_gives_the_price_and_the_run_times(created):
    assert created.made_by_preview == {}
    assert "Node 'lab' (v3-8 in europe-west4-a) bills up to $8.80 an hour" in created.preview
    assert re.search(r"Job 'count' runs next at (\w+ \S+ 10:10,? ){3}\(Europe/Amsterdam\)", created.preview)


def test_a_second_up_changes_nothing(created):
    assert re.search(r"Resources:\s+\d+ unchanged\s+Duration", created.second)


def test_the_declared_node_is_the_only_machine(created):
    [node] = created.nodes
    assert node["name"].startswith(f"projects/{PROJECT}/locations/europe-west4-a/nodes/tl-dev-lab-")
    assert node["acceleratorType"] == "v3-8"
    assert node["serviceAccount"]["email"] == created.deployment.node_account
    assert not node["networkConfig"]["enableExternalIps"]


def test_the_bucket_is_private_and_only_scratch_expires(created):
    [bucket] = created.of_kind("storage.Bucket")
    assert (bucket["uniformBucketLevelAccess"], bucket["publicAccessPrevention"]) == (True, "enforced")
    assert not bucket["forceDestroy"]
    [rule] = bucket["lifecycleRules"]
    expiring = tuple(rule["condition"]["matchesPrefixes"])
    assert layout.checkpoints("run").startswith(expiring)
    assert not any(
        key.startswith(expiring) for key in (layout.versions("job"), layout.weights("run"), layout.DEPLOYMENT)
    )


def test_each_region_of_a_job_reaches_out_and_only_iap_reaches_in(created):
    subnetworks = created.of_kind("compute.Subnetwork")
    assert all(subnetwork["privateIpGoogleAccess"] for subnetwork in subnetworks)
    for resources in (subnetworks, created.of_kind("compute.RouterNat")):
        assert sorted(resource["region"] for resource in resources) == ["europe-west4", "us-west4"]
    allowed = {frozenset(rule["sourceRanges"]): rule["allows"] for rule in created.of_kind("compute.Firewall")}
    assert allowed == {
        frozenset(["35.235.240.0/20"]): [{"protocol": "tcp", "ports": ["22"]}],
        frozenset(subnetwork["ipCidrRange"] for subnetwork in subnetworks): [{"protocol": "all"}],
    }


def test_no_account_has_a_key_or_a_broad_role(created):
    assert created.of_kind("serviceaccount.Key") == []
    roles = [grant.role for grant in iam.read_grants(created)]
    assert roles
    assert [role for role in roles if re.search("admin|editor|owner", role, re.IGNORECASE)] == []


def test_the_budget_watches_this_project(created):
    [budget] = created.of_kind("billing.Budget")
    assert budget["amount"] == {"specifiedAmount": {"units": "50"}}
    assert budget["budgetFilter"] == {"projects": ["projects/123456"]}
    [channel] = created.of_kind("monitoring.NotificationChannel")
    assert budget["allUpdatesRule"] == {"monitoringNotificationChannels": [channel["name"]]}


def test_a_job_has_one_schedule_whose_runs_neither_overlap_nor_queue(created):
    [schedule] = created.schedules
    assert schedule["cron"] == "TZ=Europe/Amsterdam 10 10 * * *"
    assert (schedule["maxConcurrentActiveRunCount"], schedule["allowQueueing"]) == ("1", False)


def test_a_scheduled_run_converts_on_the_stacks_number_of_cpus(created):
    spec = created.schedules[0]["createPipelineJobRequest"]["pipelineJob"]["pipelineSpec"]
    assert spec["deploymentSpec"]["executors"]["exec-convert"]["container"]["resources"]["resourceCpuLimit"] == "8"


@pytest.fixture(scope="module")
def examined(stack, created):
    for kind, place in (
        ("projects.IAMMember", "project"),
        ("storage.BucketIAMMember", "bucket"),
        ("serviceaccount.IAMMember", "serviceAccountId"),
    ):
        for grant in created.of_kind(kind):
            binding = {"role": grant["role"], "members": [grant["member"]]}
            stack.google.bindings.setdefault(grant[place].rpartition("/")[2], []).append(binding)
    return tpuline_json("doctor", "count/job.yaml", **replay.acting_as(YOU))


def test_doctor_finds_no_fault_in_the_selected_stack(examined):
    assert examined["ok"]
    assert {"v3-8 in europe-west4-a", "v5litepod-1 in us-west4-a"} <= {each["check"] for each in examined["checks"]}


@pytest.fixture(scope="module")
def trained(stack, examined):
    summary = as_you("run", "temperature/job.yaml", "--on", "vertex")
    return SimpleNamespace(summary=summary, nodes=stack.nodes())


def test_the_main_job_trains_on_the_declared_node_and_deletes_it(created, trained):
    summary = trained.summary
    assert summary["status"] == "succeeded"
    assert summary["metrics"]["rmse"] < summary["baseline"]["rmse"]
    assert [node["node"] for node in summary["nodes"]] == [created.deployment.nodes["lab"].id]
    assert (summary["nodes_left"], trained.nodes) == (0, [])


def test_the_model_lands_in_the_gs_bucket(created, trained):
    path = trained.summary["model"]["path"]
    assert path.startswith(f"gs://{PROJECT}-tpuline-dev/")
    assert your_bucket(path).exists("saved_model.pb")


def test_a_cloud_run_reads_an_uploaded_copy_of_local_data(stack, created, trained):
    reads = {call.key for call in stack.storage.journal if call.account == created.deployment.pipeline_account}
    assert any(re.fullmatch(r"sources/\w+/seattle-weather.csv", key) for key in reads)


@pytest.fixture(scope="module")
def revived(stack, created, trained):
    update, nodes = stack.up(), stack.nodes()
    write_job(
        "again", job={"name": "again", "script": {"run": "echo on the lab"}, "tpu": {"node": "lab", "after": "stop"}}
    )
    with serve_kubeflow(created.deployment.pipeline_account) as kubeflow:
        summary = as_you("run", "again/job.yaml", "--on", "kfp", "--host", kubeflow.host)
    return SimpleNamespace(update=update, nodes=nodes, summary=summary, after=stack.nodes())


def test_the_next_up_brings_the_node_back_for_a_run_on_kubeflow(created, revived):
    assert re.search(r"Resources:\s+\+ 1 created\s+\d+ unchanged", revived.update)
    assert [node["name"] for node in revived.nodes] == [node["name"] for node in created.nodes]
    assert revived.summary["status"] == "succeeded"
    assert [node["state"] for node in revived.after] == ["STOPPED"]


@pytest.fixture(scope="module")
def fired(stack, created, revived):
    request, printed = created.schedules[0]["createPipelineJobRequest"], []
    for rows in (100, 120, 0):
        publish_rows(rows)
        printed.append(replay.replay(request))
    records = [record for record in reversed(read_records(created.bucket)) if record.name == "count"]
    return SimpleNamespace(records=records, printed=printed, nodes=stack.nodes())


def test_the_stored_request_makes_a_separate_run_each_time(created, revived, fired):
    first, second, _ = fired.records
    assert (first.status, second.status) == ("succeeded", "succeeded")
    assert first.run != second.run
    assert first.dataset != second.dataset
    assert all(created.bucket.read(f"{layout.output(record.run)}/files") for record in (first, second))
    assert fired.nodes == revived.after


def test_the_alert_matches_the_failed_scheduled_run_alone(created, fired):
    [alert], [channel] = created.of_kind("monitoring.AlertPolicy"), created.of_kind("monitoring.NotificationChannel")
    assert (alert["notificationChannels"], channel["labels"]) == ([channel["name"]], {"email_address": YOU})
    query = alert["conditions"][0]["conditionMatchedLog"]["filter"]
    [text] = re.findall(r'textPayload:"([^"]+)"', query)
    assert fired.records[2].status == "failed"
    assert [text in printed for printed in fired.printed] == [False, False, True]
    spec = created.schedules[0]["createPipelineJobRequest"]["pipelineJob"]["pipelineSpec"]
    assert f'jsonPayload.pipelineName="{spec["pipelineInfo"]["name"]}"' in query


@pytest.fixture(scope="module")
def cancelled(stack, created, fired):
    write_job("slow", job={"name": "slow", "script": {"run": "echo asleep; sleep 600"}, "tpu": {"queued": True}})
    detached = as_you("run", "slow/job.yaml", "--on", "vertex", "--detach")
    logs = layout.logs(detached["run"])
    while not any(b"asleep" in created.bucket.read(entry.key) for entry in created.bucket.entries(logs)):
        assert not find_record(created.bucket, "slow").failure
        time.sleep(0.5)
    held = stack.nodes()
    summary = as_you("cancel", "slow")
    return SimpleNamespace(detached=detached, held=held, summary=summary, nodes=stack.nodes())


def test_cancel_deletes_a_detached_runs_node_though_no_exit_handler_runs(fired, cancelled):
    assert cancelled.detached["status"] == "running"
    assert len(cancelled.held) == len(fired.nodes) + 1
    assert (cancelled.summary["error"], cancelled.summary["nodes_left"]) == ("The run was cancelled.", 0)
    assert cancelled.nodes == fired.nodes


@pytest.fixture(scope="module")
def tuned(stack, cancelled):
    your_bucket("gs://models").upload_folder(pretrained.language_model(stack.folder / "llama"), "tiny llama")
    return as_you("run", "tune/job.yaml", "--on", "vertex")


def test_a_pretrained_model_in_another_bucket_is_tuned_and_answers_from_the_stacks(created, tuned):
    assert tuned["metrics"]["loss"] < tuned["baseline"]["loss"]
    assert tuned["model"]["hf_path"].startswith(created.deployment.bucket)
    assert as_you("models", "tune")["versions"][0]["pretrained"].startswith("gs://models/tiny llama@")
    assert as_you("predict", "tune", "--prompt", "my router fails again 12", "--temperature", 0)["text"]


@pytest.fixture(scope="module")
def calls(stack, created, tuned):
    """All that the runs asked of Google, and the calls that they had no occasion for."""
    provider = Apis(created.deployment).provider("tpu")
    provider.start(provider.parse(created.nodes[0]["name"]))
    order = new_order(created.deployment, Tpu(preemptible=True), "us-west4-a", spot=True, hint="rare")
    operation = provider.create(order)
    while provider.result(operation) is None:
        time.sleep(0.05)
    provider.delete(order.ref)
    return SimpleNamespace(
        apis=read_journal(stack.home), others=list(stack.google.journal), storage=list(stack.storage.journal)
    )


APIS = [
    "tpu.v2",
    "cloudtasks.v2",
    "aiplatform.v1",
    "serviceusage.v1",
    "serviceusage.v1beta1",
    "cloudresourcemanager.v1",
    "iam.v1",
    "storage.v1",
]


def test_every_request_fits_its_discovery_document(calls):
    requests = calls.apis + calls.others
    assert {fault for request in requests for fault in discovery.faults(APIS, request)} == set()
    used = {discovery.find_method(APIS, request["method"], request["path"])[1]["id"] for request in requests}
    assert {method.split(".", 3)[-1] for method in used} >= {
        *("nodes.create", "nodes.stop", "nodes.start", "queuedResources.create", "queues.tasks.create"),
        *("pipelineJobs.create", "pipelineJobs.cancel", "schedules.create"),
    }


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"maxRunDuration": "60s"}, "body.maxRunDuration is unknown"),
        ({"labels": {"hours": 2}}, "body.labels.hours is no string"),
        ({"state": "READY"}, "body.state is output only"),
    ],
)
def test_a_request_that_strays_from_the_document_is_noticed(calls, change, fault):
    request = next(
        request for request in calls.apis if request["method"] == "POST" and request["path"].endswith("/nodes")
    )
    assert discovery.faults(APIS, request | {"body": request["body"] | change}) == [
        f"tpu.projects.locations.nodes.create: {fault}"
    ]


@pytest.fixture(scope="module")
def uses(calls):
    """What the stack's three accounts did. Pulumi and you act with rights of your own."""
    api_calls = [request for request in calls.apis if request["token"] not in ("pulumi", "")]
    return iam.api_uses(api_calls) | iam.storage_uses(
        call for call in calls.storage if call.account not in ("pulumi", YOU)
    )


def test_every_call_of_a_run_is_covered_by_a_grant(created, uses):
    assert iam.uncovered(uses, iam.read_grants(created)) == set()


def test_without_any_one_grant_a_call_is_refused(created, uses):
    grants = set(iam.read_grants(created))
    ours = [grant for grant in grants if grant.account.startswith("tpuline-dev-")]
    spare = {grant.role for grant in ours if not iam.uncovered(uses, grants - {grant})}
    # Google's own software uses these: Vertex AI for the pipeline, and the image's services on the node.
    assert spare == {
        *("roles/aiplatform.user", "roles/storage.legacyBucketReader"),
        *("roles/logging.logWriter", "roles/monitoring.metricWriter", "roles/tpu.viewer"),
    }


def test_each_permission_of_a_custom_role_is_used(created, uses):
    grants = set(iam.read_grants(created))
    for grant in (grant for grant in grants if not grant.role.startswith("roles/")):
        for permission in grant.permissions:
            less = replace(grant, permissions=tuple(set(grant.permissions) - {permission}))
            assert iam.uncovered(uses, grants - {grant} | {less}), (grant.role, permission)


def test_a_node_can_neither_change_a_model_nor_delete_a_node(created):
    deployment = created.deployment
    objects = f"projects/_/buckets/{deployment.bucket_name}/objects"
    keys = (layout.registry("temperature"), layout.bundle("code"), layout.manifest("data"), layout.DEPLOYMENT)
    misuses = {iam.Use(deployment.node_account, "storage.objects.create", f"{objects}/{key}") for key in keys}
    misuses.add(iam.Use(deployment.node_account, "tpu.nodes.delete", created.nodes[0]["name"]))
    assert iam.uncovered(misuses, iam.read_grants(created)) == misuses


def test_destroy_leaves_no_node_and_no_schedule_but_keeps_the_models(stack, created, trained, calls):
    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert (stack.nodes(), stack.google.schedules) == ([], {})
    assert {kind for kind, _ in stack.provider.resources.values()} == {
        *("storage.Bucket", "storage.BucketObject", "projects.IAMMember")
    }
    assert all(grant["role"].endswith(".serviceAgent") for grant in stack.provider.of_kind("projects.IAMMember"))
    assert your_bucket(trained.summary["model"]["path"]).exists("saved_model.pb")
