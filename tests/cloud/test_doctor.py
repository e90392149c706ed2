import pytest

from support import discovery, tpuline
from support.stack import PROJECT, open_cloud, write_job
from tpuline.cloud import needs
from tpuline.cloud.doctor import examine
from tpuline.job.tpu import Tpu


@pytest.fixture
def cloud(tmp_path):
    with open_cloud(tmp_path) as cloud:
        site, accounts = cloud.site, needs.accounts(cloud.site)
        for place, wanted in ((PROJECT, needs.ON_PROJECT), (site.bucket_name, needs.ON_BUCKET)):
            cloud.google.bindings[place] = [
                {"role": needs.role_name(site, role), "members": [f"serviceAccount:{accounts[who]}"]}
                for who, roles in wanted.items()
                for role in roles
            ]
        yield cloud


def faults(cloud, *tpus):
    return {found.check: f"{found.problem} {found.fix}" for found in examine(cloud.site, tpus) if found.problem}


def test_a_sound_project_passes_and_is_left_as_it_was(cloud):
    before = set(cloud.storage.objects)
    assert faults(cloud, Tpu()) == {}
    assert set(cloud.storage.objects) == before
    apis = ["serviceusage.v1", "cloudresourcemanager.v1", "iam.v1", "storage.v1", "cloudtasks.v2"]
    assert [discovery.faults(apis, request) for request in cloud.google.journal] == [[]] * 6


@pytest.mark.parametrize(
    ("spoil", "check", "words"),
    [
        (lambda cloud: cloud.google.disabled.add("tpu.googleapis.com"), "APIs", "tpu.googleapis.com. Run `pulumi up`"),
        (lambda cloud: cloud.google.withheld.add("tpu.nodes.delete"), "your roles", "roles/tpu.admin"),
        (lambda cloud: cloud.google.withheld.add("iam.serviceAccounts.actAs"), "your roles", "serviceAccountUser"),
        (lambda cloud: cloud.google.withheld.add("getIamPolicy"), "the accounts' roles", "Have an owner"),
        (lambda cloud: setattr(cloud.google, "queue_state", "PAUSED"), "the deadline queue", "queues resume"),
        (
            lambda cloud: setattr(cloud.storage, "deny", lambda call: call.writes),
            "a write to the bucket",
            "storage.objects.create",
        ),
        (
            lambda cloud: cloud.google.bindings[cloud.site.bucket_name].pop(2),
            "the accounts' roles",
            f"tpuline-dev-node@{PROJECT}.iam.gserviceaccount.com lacks roles/storage.objectUser",
        ),
    ],
    ids=["api", "role", "act as", "policy unseen", "queue", "your write", "the node's write"],
)
def test_each_fault_is_named_alone_with_its_fix(cloud, spoil, check, words):
    spoil(cloud)
    found = faults(cloud)
    assert list(found) == [check]
    assert words in found[check]


def test_a_zone_outside_the_network_and_an_unknown_runtime_are_named(cloud):
    found = faults(cloud, Tpu(type="v4-8"), Tpu(runtime="v2-alpha-tpuv5-light"))
    assert "no network in us-central2" in found.pop("v4-8 in us-central2-b")
    assert "Did you mean 'v2-alpha-tpuv5-lite'?" in found.pop("runtime v2-alpha-tpuv5-light in us-west4-a")
    assert found == {}


def test_without_credentials_nothing_else_is_tried(cloud, tmp_path, monkeypatch):
    with monkeypatch.context() as scope:
        scope.delenv("TPULINE_API_ENDPOINT")
        scope.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
        [finding] = examine(cloud.site, [])
    assert "application-default login" in finding.fix


def test_the_command_prints_the_fix_and_fails(cloud, tmp_path):
    job = write_job(tmp_path / "job.yaml", {"name": "x", "script": {"run": "true"}, "tpu": {"type": "v4-8"}})
    shown = tpuline("doctor", job, "--stack", cloud.outputs, status=1).stdout
    assert "ok      APIs" in shown
    assert "Fix: Add the job to tpuline:jobs." in shown
