"""What a later `pulumi up` does to what an earlier one made, under the real engine."""

import io
import zipfile

import pytest

from support.gcp_provider import call, finish
from support.runs import write_job
from support.stack import EVERY_KEY, PROJECT, open_stack, write_full_job
from tpuline.cloud.storage.bundle import pack_tpuline
from tpuline.cloud.storage.opening import open_bucket
from tpuline.infra.settings import Options
from tpuline.job import layout
from tpuline.pipelines.plan import make_plan
from tpuline.pipelines.vertex import schedule_request

LAB = {"type": "v3-8", "zones": ["europe-west4-a"]}
NIGHTLY = {"name": "nightly", "script": {"run": "true"}, "schedule": {"cron": "0 3 * * *"}}
MODEL = f"{layout.version('prices', 1)}/saved_model.pb"


@pytest.fixture
def stack(tmp_path):
    with open_stack(tmp_path) as stack:
        yield stack


@pytest.fixture
def bucket(stack):
    """With a model in it, in a stack that may delete it."""
    stack.configure(force_destroy=True)
    stack.up()
    (bucket := open_bucket(stack.deployment().bucket)).write(MODEL, b"weights")
    return bucket


def test_every_config_key_is_tried():
    assert EVERY_KEY.keys() | {"force_destroy", "adopt_bucket"} == Options.model_fields.keys()


@pytest.mark.slow
def test_no_key_of_tpulines_takes_the_bucket_when_it_is_set_or_removed(stack, bucket):
    write_full_job(stack.folder)
    made = []
    stack.provider.after_create = made.append
    for options in EVERY_KEY | {"force_destroy": True, "adopt_bucket": True}, {}:
        stack.configure(**options)
        stack.up()
        [found] = stack.provider.of_kind("storage.Bucket")
        [rule] = found["lifecycleRules"]
        assert rule["condition"]["age"] == options.get("checkpoint_days", 30)
        assert not MODEL.startswith(tuple(rule["condition"]["matchesPrefixes"]))
        assert (bucket.read(MODEL), "storage.Bucket" in made) == (b"weights", False)


@pytest.mark.slow
def test_another_region_project_or_name_is_refused_before_anything_changes(stack, bucket):
    before, site = dict(stack.provider.resources), stack.deployment()
    for key, value, kept in ("gcp:region", "europe-west4", "us-central1"), ("gcp:project", "other-lab", PROJECT):
        stack.configure(force_destroy=True, adopt_bucket=key == "gcp:project")
        stack.pulumi("config", "set", key, value)
        for command in ["preview"], ["up", "--yes", "--skip-preview"]:
            assert f"Run `pulumi config set {key} {kept}`" in stack.pulumi(*command, fails=True)
    assert (stack.provider.resources, stack.deployment()) == (before, site)

    stack.configure(force_destroy=True)
    stack.pulumi("stack", "rename", "prod")
    assert "Give the stack its old name" in stack.pulumi("up", "--yes", "--skip-preview", fails=True)
    assert (stack.provider.resources.keys(), bucket.read(MODEL)) == (before.keys(), b"weights")


@pytest.mark.slow
def test_a_schedule_holds_the_whole_request_of_its_job_as_it_is_now_and_stays_paused(stack):
    stack.configure(jobs=["job/job.yaml"])
    for script, paused, state in ("true", False, "ACTIVE"), ("false", True, "PAUSED"):
        schedule = NIGHTLY["schedule"] | {"paused": paused}
        file = write_job(stack.folder / "job", job=NIGHTLY | {"script": {"run": script}, "schedule": schedule})
        printed, deployment = stack.up(), stack.deployment()
        draft = make_plan(file).hosted(deployment.bucket)
        assert list(stack.google.schedules.values()) == [schedule_request(deployment, draft.plan.job, draft.digest)]
        assert [each["state"] for each in stack.provider.of_kind("colab.Schedule")] == [state]
        assert ("schedule.paused" in printed) == paused


@pytest.mark.slow
def test_a_slow_node_is_waited_for_and_a_stopped_one_boots_a_newer_tpuline_untouched(stack, tmp_path, monkeypatch):
    stack.provider.node_seconds = 45 * 60
    stack.configure(nodes={"lab": LAB})
    stack.up()
    [node], bucket = stack.nodes(), open_bucket(stack.deployment().bucket)
    finish(call("POST", f"v2/{node['name']}:stop", json={}))

    zipfile.ZipFile(io.BytesIO(pack_tpuline())).extractall(newer := tmp_path / "newer")
    with (newer / "tpuline/cloud/startup.sh").open("a") as script:
        script.write("# Newer.\n")
    monkeypatch.setenv("PYTHONPATH", str(newer))
    stack.up()
    assert [(each["state"], each["metadata"]) for each in stack.nodes()] == [("STOPPED", node["metadata"])]
    script = bucket.read(layout.startup_script(stack.deployment().nodes["lab"].id)).decode()
    [pin] = bucket.entries(layout.STACK_PINS)
    assert script.endswith("# Newer.\n") and layout.bundle(pin.key.rpartition("/")[2]) in script

    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert stack.nodes() == []
