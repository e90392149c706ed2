import pytest

from support import tpuline, tpuline_json
from support.replay import acting_as
from support.stack import open_cloud, write_job
from tpuline.job.errors import BadInput, TpulineError
from tpuline.pipelines.vertex import VertexBackend

PARAMETERS = {"bucket": "gs://results", "plan": "abc", "run": "monday"}


@pytest.fixture
def cloud(tmp_path):
    with open_cloud(tmp_path) as cloud:
        cloud.google.execute = False
        yield cloud


def test_a_job_runs_as_the_pipelines_account_with_no_cache_and_stated_machines(cloud):
    VertexBackend(cloud.site).submit(PARAMETERS)
    [job] = cloud.google.jobs.values()
    spec = job["pipelineSpec"]
    assert job["serviceAccount"] == cloud.site.pipeline_account
    assert job["runtimeConfig"]["parameterValues"] == PARAMETERS
    graphs = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    assert not any(task.get("cachingOptions") for graph in graphs for task in graph["tasks"].values())
    containers = [executor["container"] for executor in spec["deploymentSpec"]["executors"].values()]
    assert len(containers) == 6
    assert all({"resourceCpuLimit", "resourceMemoryLimit"} <= set(each["resources"]) for each in containers)
    assert {container["image"] for container in containers} == {"python:3.11"}
    assert "TASK_FINAL_STATUS" not in str(spec)


def test_a_lost_reply_starts_no_second_job(cloud):
    cloud.google.lose_replies = 1
    handle = VertexBackend(cloud.site).submit(PARAMETERS)
    assert len(cloud.google.journal) == 2
    assert list(cloud.google.jobs) == [handle]


def test_a_job_runs_until_it_is_cancelled_or_deleted(cloud):
    backend = VertexBackend(cloud.site)
    cancelled, deleted = backend.submit(PARAMETERS), backend.submit(PARAMETERS)
    assert backend.running(cancelled) and backend.running(deleted)
    del cloud.google.jobs[deleted]
    for handle in (cancelled, deleted):
        backend.cancel(handle)
        assert not backend.running(handle)


def test_a_folder_is_refused_as_the_bucket(cloud, tmp_path):
    with pytest.raises(BadInput, match="cannot reach the folder"):
        VertexBackend(cloud.site.model_copy(update={"bucket": str(tmp_path)})).submit(PARAMETERS)
    assert cloud.google.journal == []


def test_without_credentials_the_message_says_how_to_sign_in(cloud, tmp_path, monkeypatch):
    with monkeypatch.context() as scope, pytest.raises(TpulineError, match="application-default login"):
        scope.delenv("TPULINE_API_ENDPOINT")
        scope.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
        VertexBackend(cloud.site).running("any")


def test_a_refused_submission_is_a_failed_run_that_names_the_permission(cloud, tmp_path):
    cloud.google.withheld.add("aiplatform.pipelineJobs.create")
    job = write_job(tmp_path / "job/job.yaml", {"name": "x", "script": {"run": "true"}})
    message = tpuline("run", job, "--on", "vertex", "--stack", cloud.outputs, status=1).stderr
    assert "aiplatform.pipelineJobs.create" in message
    assert "tpuline doctor" in message
    assert [run["status"] for run in tpuline_json("runs", "--stack", cloud.outputs)["runs"]] == ["failed"]


def test_a_failed_script_fails_the_run_though_the_backend_reports_success(cloud, tmp_path):
    cloud.google.execute = True
    job = write_job(tmp_path / "job/job.yaml", {"name": "x", "script": {"run": "echo last words; exit 3"}})
    tpuline("run", job, "--on", "vertex", "--detach", "--stack", cloud.outputs)
    assert "last words" in tpuline("logs", "--follow", "--stack", cloud.outputs).stdout

    [(handle, driver)] = cloud.google.drivers.items()
    driver.wait()
    assert not VertexBackend(cloud.site).running(handle)
    assert cloud.google.jobs[handle]["state"] == "PIPELINE_STATE_SUCCEEDED"
    [run] = tpuline_json("runs", "--stack", cloud.outputs)["runs"]
    assert (run["status"], run["failed_step"], run["nodes_left"]) == ("failed", "train", 0)


def test_a_node_that_may_read_the_bucket_but_not_write_it_trains_nothing_and_says_why(cloud, tmp_path, monkeypatch):
    cloud.google.execute = True
    cloud.storage.deny = lambda call: call.writes and call.account == cloud.site.node_account
    job = write_job(tmp_path / "job/job.yaml", {"name": "x", "script": {"run": f"touch {tmp_path}/ran"}})
    with monkeypatch.context() as scope:
        for name, value in acting_as(cloud.site.node_account).items():
            scope.setenv(name, value)  # The emulator's nodes inherit it.
        summary = tpuline_json("run", job, "--on", "vertex", "--stack", cloud.outputs, status=1, **acting_as("you"))
    assert "storage.objects.create" in summary["error"]
    assert cloud.site.node_account in summary["error"]
    assert (summary["nodes_left"], (tmp_path / "ran").exists()) == (0, False)
