import pytest

from support import tpuline, tpuline_json
from support.google_apis import CPUS
from support.node import until
from support.replay import acting_as
from support.runs import write_job
from support.stack import open_cloud
from tpuline import Client
from tpuline.client.runs import follow
from tpuline.client.runs.lookup import find_record
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components.outcome import conclude
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.errors import BadInput, TpulineError
from tpuline.pipelines.vertex import VertexBackend

PARAMETERS = {"bucket": "gs://results", "plan": "abc", "run": "monday"}


@pytest.fixture
def cloud(tmp_path):
    with open_cloud(tmp_path) as cloud:
        cloud.google.execute = False
        yield cloud


def test_a_job_runs_as_the_pipelines_account_with_no_cache_and_stated_machines(cloud):
    VertexBackend(cloud.deployment).submit(PARAMETERS)
    [job] = cloud.google.jobs.values()
    spec = job["pipelineSpec"]
    assert job["serviceAccount"] == cloud.deployment.pipeline_account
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
    handle = VertexBackend(cloud.deployment).submit(PARAMETERS)
    assert len(cloud.google.journal) == 2
    assert list(cloud.google.jobs) == [handle]


def test_a_job_runs_until_it_is_cancelled_or_deleted(cloud):
    backend = VertexBackend(cloud.deployment)
    cancelled, deleted = backend.submit(PARAMETERS), backend.submit(PARAMETERS)
    assert backend.running(cancelled) and backend.running(deleted)
    del cloud.google.jobs[deleted]
    for handle in (cancelled, deleted):
        backend.cancel(handle)
        assert not backend.running(handle)


def test_a_folder_is_refused_as_the_bucket(cloud, tmp_path):
    with pytest.raises(BadInput, match="cannot reach the folder"):
        VertexBackend(cloud.deployment.model_copy(update={"bucket": str(tmp_path)})).submit(PARAMETERS)
    assert cloud.google.journal == []


def test_without_credentials_the_message_says_how_to_sign_in(cloud, tmp_path, monkeypatch):
    with monkeypatch.context() as scope, pytest.raises(TpulineError, match="application-default login"):
        scope.delenv("TPULINE_API_ENDPOINT")
        scope.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
        VertexBackend(cloud.deployment).running("projects/p/locations/us-central1/pipelineJobs/any")


def test_a_refused_submission_is_a_failed_run_that_names_the_permission(cloud, tmp_path):
    cloud.google.withheld.add("aiplatform.pipelineJobs.create")
    job = write_job(tmp_path / "job", job={"name": "x", "script": {"run": "true"}})
    message = tpuline("run", job, "--on", "vertex", "--stack", cloud.outputs, status=1).stderr
    assert "aiplatform.pipelineJobs.create" in message
    assert "tpuline doctor" in message
    assert [run["status"] for run in tpuline_json("runs", "--stack", cloud.outputs)["runs"]] == ["failed"]


@pytest.mark.slow
def test_a_failed_script_fails_the_run_though_the_backend_reports_success(cloud, tmp_path):
    cloud.google.execute = True
    job = write_job(tmp_path / "job", job={"name": "x", "script": {"run": "echo last words; exit 3"}})
    tpuline("run", job, "--on", "vertex", "--detach", "--stack", cloud.outputs)
    log = tpuline("logs", "--follow", "--stack", cloud.outputs, status=1).stdout
    assert "last words" in log
    assert log.endswith(": failed\n")

    [(handle, driver)] = cloud.google.drivers.items()
    driver.wait()
    assert not VertexBackend(cloud.deployment).running(handle)
    assert cloud.google.jobs[handle]["state"] == "PIPELINE_STATE_SUCCEEDED"
    [run] = tpuline_json("runs", "--stack", cloud.outputs)["runs"]
    assert (run["status"], run["failed_step"], run["nodes_left"]) == ("failed", "train", 0)


@pytest.mark.slow
def test_a_node_that_may_read_the_bucket_but_not_write_it_trains_nothing_and_says_why(cloud, tmp_path, monkeypatch):
    cloud.google.execute = True
    cloud.storage.deny = lambda call: call.writes and call.account == cloud.deployment.node_account
    job = write_job(tmp_path / "job", job={"name": "x", "script": {"run": f"touch {tmp_path}/ran"}})
    with monkeypatch.context() as scope:
        for name, value in acting_as(cloud.deployment.node_account).items():
            scope.setenv(name, value)  # The emulator's nodes inherit it.
        summary = tpuline_json("run", job, "--on", "vertex", "--stack", cloud.outputs, status=1, **acting_as("you"))
    assert "storage.objects.create" in summary["error"]
    assert cloud.deployment.node_account in summary["error"]
    assert (summary["nodes_left"], (tmp_path / "ran").exists()) == (0, False)


@pytest.mark.parametrize("status", [408, 502, 504])
def test_a_gateways_error_is_tried_again(cloud, status):
    backend = VertexBackend(cloud.deployment)
    handle = backend.submit(PARAMETERS)
    cloud.google.outages = [status]
    assert backend.running(handle)


def test_no_step_asks_for_more_than_four_cpus_unless_the_stack_says_so(cloud):
    cloud.google.cpu_quota = 4
    larger = cloud.deployment.model_copy(update={"convert_cpus": 16})
    backends = VertexBackend(cloud.deployment), VertexBackend(larger)
    assert [backend.running(backend.submit(PARAMETERS)) for backend in backends] == [True, False]


@pytest.fixture
def over_quota(cloud, tmp_path, monkeypatch):
    """A run whose first step Vertex AI could not start."""
    monkeypatch.setattr(follow, "CLOUD_POLL_SECONDS", 0)
    cloud.google.cpu_quota = 0
    client = Client(cloud.outputs)
    return client, client.record(
        client.run(write_job(tmp_path / "job", job={"name": "x", "script": {"run": "a"}}), detach=True)
    )


@pytest.mark.parametrize("exit_handler_ran", [False, True])
def test_a_step_that_never_started_fails_with_vertex_ais_own_words(cloud, over_quota, exit_handler_ran):
    client, record = over_quota
    bucket = client.bucket
    if exit_handler_ran:
        conclude(Run(bucket, record.run, "execution", record.plan))
    assert CPUS in client.show(record.run)["error"]
    failure = follow.follow(client, record).failure
    assert (failure.step, CPUS in failure.message, failure.message.count("The DAG failed")) == ("convert", True, 1)
    assert CPUS in bucket.read(layout.report(record.run)).decode()


def test_following_outlasts_a_poll_that_fails(cloud, over_quota):
    cloud.google.outages = [403, 403]
    assert CPUS in follow.follow(*over_quota).failure.message


@pytest.mark.slow
def test_a_cancel_that_sends_no_signal_saves_a_checkpoint_and_frees_the_node(cloud, tmp_path):
    """The stand-in's cancel kills every step at once, as Kubeflow's does."""
    cloud.google.execute = True
    script = """trap 'sleep 1; echo 7 > "$TPULINE_CHECKPOINTS/last"; exit' TERM; echo working; sleep 600 & wait"""
    job = write_job(tmp_path / "job", job={"name": "x", "script": {"run": script}})
    run = tpuline_json("run", job, "--on", "vertex", "--detach", "--stack", cloud.outputs)["run"]
    bucket = open_bucket(cloud.deployment.bucket)
    until(lambda: find_record(bucket, run).receipt.activity.startswith("training"))
    summary = tpuline_json("cancel", run, "--stack", cloud.outputs)
    assert (summary["status"], summary["nodes_left"]) == ("cancelled", 0)
    assert b"7\n" in [bucket.read(entry.key) for entry in bucket.entries(layout.checkpoints(run))]
