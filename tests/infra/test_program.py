"""The program under the real engine, where no job has to run."""

import json
import re
import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from support import ROOT, iam, tpuline, tpuline_json
from support.journal import read_journal
from support.runs import write_job
from support.stack import PROJECT, open_stack
from tpuline.cloud.clients import Apis
from tpuline.cloud.clock import Clock
from tpuline.cloud.leasing.fleet import Fleet
from tpuline.job.tpu import Machine

pytestmark = pytest.mark.slow

LAB = {"type": "v3-8", "zones": ["europe-west4-a"], "preemptible": True}
SCRIPT = {"name": "nightly", "script": {"run": "true"}}


@pytest.fixture
def stack(tmp_path):
    with open_stack(tmp_path) as stack:
        yield stack


@pytest.mark.parametrize(
    ("node", "job", "message"),
    [
        (
            LAB | {"type": "v5e-4"},
            SCRIPT,
            "tpuline:nodes: lab.type: there is no TPU type 'v5e-4'. Did you mean 'v5litepod-4'?",
        ),
        (LAB, SCRIPT | {"shedule": {}}, "Did you mean 'schedule'?"),
    ],
    ids=["stack", "job file"],
)
def test_a_mistake_fails_at_preview_and_names_the_fix(stack, node, job, message):
    write_job(stack.folder / "job", job=job)
    stack.configure(jobs=["job/job.yaml"], nodes={"lab": node})
    output = stack.pulumi("preview", fails=True)
    assert message in output
    assert "gcp:" not in output


def power_cut(pid):
    engine = psutil.Process(pid)
    for process in [engine, *engine.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_a_node_that_an_interrupted_update_never_recorded_is_found_and_deleted(stack):
    stack.configure(nodes={"lab": LAB})
    command = ["pulumi", "up", "--yes", "--skip-preview"]
    with subprocess.Popen(command, cwd=stack.folder, stdout=subprocess.DEVNULL) as update:
        stack.provider.after_create = lambda kind: kind == "tpu.V2Vm" and power_cut(update.pid)
    assert stack.nodes()[0]["schedulingConfig"]["preemptible"]
    state = json.loads(stack.pulumi("stack", "export"))["deployment"]
    assert "gcp:tpu/v2Vm:V2Vm" not in [resource["type"] for resource in state["resources"]]
    assert "--project" in tpuline("tpu", "list", "--stack", "dev", status=2, cwd=stack.folder).stderr

    by_label = ("--stack", "dev", "--project", PROJECT)
    assert [node["declared"] for node in tpuline_json("tpu", "list", *by_label)["nodes"]] == ["lab"]
    assert tpuline_json("tpu", "list", "--stack", "prod", "--project", PROJECT)["nodes"] == []
    tpuline("tpu", "delete", "lab", *by_label)
    assert stack.nodes() == []


def test_a_job_on_a_machine_brings_just_the_rights_that_it_uses_and_none_over_other_machines(stack):
    machine = {"type": "g2-standard-8", "zones": ["europe-west4-b"]}
    write_job(stack.folder / "job", job=SCRIPT | {"machine": machine})
    stack.configure(jobs=["job/job.yaml"])
    stack.up()
    deployment, grants = stack.deployment(), set(iam.read_grants(stack.provider))
    fleet = Fleet(Apis(deployment), Clock())
    fleet.delete([fleet.create(Machine(**machine).rented(), hours=1)])

    uses = iam.api_uses(read_journal(stack.home))
    assert iam.uncovered(uses, grants) == set()
    ours = {grant for grant in grants if "_vms_" in grant.role}
    assert {grant.account for grant in ours} == {deployment.pipeline_account, deployment.deadline_account}
    for grant in ours:
        for permission in grant.permissions:
            less = replace(grant, permissions=tuple(set(grant.permissions) - {permission}))
            assert iam.uncovered(uses, grants - {grant} | {less}), (grant.role, permission)
    others = {replace(use, resource=use.resource.replace("/tl-", "/web-")) for use in uses if "/tl-" in use.resource}
    assert iam.uncovered(others, grants) == others != set()
    assert not any(re.search("admin|editor|owner", grant.role, re.IGNORECASE) for grant in grants)


def test_the_bucket_outlives_the_stack_unless_it_is_given_up(stack):
    stack.configure()
    stack.up()
    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert len(stack.provider.of_kind("storage.Bucket")) == 1

    stack.configure(adopt_bucket=True)
    stack.up()
    stack.configure(force_destroy=True)
    stack.up()
    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert stack.provider.of_kind("storage.Bucket") == []
    assert stack.storage.objects == {}


def test_a_source_in_someone_elses_bucket_gets_no_grant_and_the_one_to_ask_for_is_printed(stack):
    stack.provider.foreign_buckets.add("theirs")
    data = {"kind": "table", "source": "gs://theirs/rows.csv", "target": "y"}
    write_job(stack.folder / "job", job=SCRIPT | {"data": data})
    stack.configure(jobs=["job/job.yaml"])
    assert "tpuline:foreign_buckets" in stack.pulumi("up", "--yes", "--skip-preview", fails=True)
    stack.configure(jobs=["job/job.yaml"], foreign_buckets=["gs://theirs/"])
    output, member = stack.up(), f"serviceAccount:{stack.deployment().pipeline_account}"
    assert f"add-iam-policy-binding gs://theirs --member={member} --role=roles/storage.objectViewer" in output


def test_a_region_without_cloud_tasks_has_its_queue_nearby(stack):
    stack.configure()
    stack.pulumi("config", "set", "gcp:region", "europe-west4")
    stack.up()
    [queue], [grant] = map(stack.provider.of_kind, ("cloudtasks.Queue", "cloudtasks.QueueIamMember"))
    assert (queue["location"], grant["location"], grant["name"]) == ("europe-west1", "europe-west1", queue["name"])
    deployment = stack.deployment()
    assert deployment.region == "europe-west4"
    assert deployment.queue == f"projects/{PROJECT}/locations/europe-west1/queues/{queue['name']}"


def test_the_manuals_own_program_holds_the_stack_as_a_component(stack):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/cloud.md").read_text(), re.DOTALL)
    (stack.folder / "infra/__main__.py").write_text(program)
    write_job(stack.folder / "infra/jobs/a", job=SCRIPT | {"tpu": {"type": "v4-8"}})
    stack.up()
    assert (stack.deployment().project, stack.deployment().zones) == ("my-project", ["us-central2-b"])


def test_config_is_read_as_the_pulumi_command_writes_it(stack):
    assert "pulumi config set gcp:project" in stack.pulumi("preview", fails=True)
    stack.configure()
    stack.pulumi("config", "set", "--path", "tpuline:job[0]", "job.yaml")
    assert "Did you mean 'jobs'?" in stack.pulumi("preview", fails=True)
    stack.configure()
    stack.pulumi("config", "set", "--secret", "tpuline:package_index", "https://packages.example/hunter2/simple")
    assert "package_index cannot be kept secret" in stack.pulumi("preview", fails=True)
