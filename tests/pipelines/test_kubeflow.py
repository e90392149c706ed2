import socket

import pytest

from support import tpuline, tpuline_json
from support.kubeflow import serve_kubeflow
from support.loopback import serve_json
from support.runs import new_run, write_job
from support.stack import open_cloud
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.record import CANCELLED
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.schedule import Schedule
from tpuline.pipelines.kubeflow import KubeflowBackend

PARAMETERS = {"bucket": "gs://results", "plan": "abc"}
DAILY = {"name": "daily", "script": {"run": "true"}, "schedule": {"cron": "10 10 * * *"}}


@pytest.fixture
def cloud(tmp_path):
    with open_cloud(tmp_path) as cloud:
        yield cloud


@pytest.fixture
def kubeflow(cloud):
    with serve_kubeflow(cloud.deployment.pipeline_account) as kubeflow:
        kubeflow.execute = False
        yield kubeflow


def test_a_runs_handle_is_enough_to_follow_and_cancel_it(cloud, kubeflow):
    handle = KubeflowBackend(cloud.deployment, kubeflow.host + "/").submit(PARAMETERS | {"run": "monday"})
    [run] = kubeflow.runs.values()
    assert run["runtime_config"]["pipeline_root"].startswith(cloud.deployment.bucket)
    later = KubeflowBackend(cloud.deployment)
    assert later.running(handle)
    later.cancel(handle)
    assert not later.running(handle)


def test_a_run_that_the_cluster_has_deleted_is_over(cloud, kubeflow):
    backend = KubeflowBackend(cloud.deployment, kubeflow.host)
    handle = backend.submit(PARAMETERS | {"run": "monday"})
    kubeflow.runs.clear()
    assert not backend.running(handle)


def test_a_daily_line_stays_daily_and_replays_nothing(cloud, kubeflow, tmp_path):
    job = write_job(tmp_path / "job", job=DAILY)
    shown = tpuline_json("schedule", job, "--host", kubeflow.host, "--stack", cloud.outputs)
    assert [time[10:] for time in shown["next"]] == ["T10:10:00Z"] * 3
    [recurring] = kubeflow.recurring.values()
    assert recurring["trigger"]["cron_schedule"]["cron"] == "0 10 10 * * *"
    assert (recurring["no_catchup"], recurring["max_concurrency"]) == (True, 1)
    assert open_bucket(cloud.deployment.bucket).exists(layout.plan(recurring["runtime_config"]["parameters"]["plan"]))


def test_scheduling_a_job_again_replaces_its_own_recurring_run(cloud, kubeflow):
    backend = KubeflowBackend(cloud.deployment, kubeflow.host)
    for job, cron in (("a", "0 1 * * *"), ("b", "0 2 * * *"), ("a", "0 3 * * *")):
        backend.schedule(job, Schedule(cron=cron), PARAMETERS)
    lines = [(run["display_name"], run["trigger"]["cron_schedule"]["cron"]) for run in kubeflow.recurring.values()]
    assert sorted(lines) == [("tpuline-dev-a", "0 0 3 * * *"), ("tpuline-dev-b", "0 0 2 * * *")]


def test_scheduling_again_spares_the_run_in_flight_and_later_clears_up(cloud, kubeflow):
    def schedule():
        KubeflowBackend(cloud.deployment, kubeflow.host).schedule("a", Schedule(cron="0 1 * * *"), PARAMETERS)
        return [run["mode"] for run in kubeflow.recurring.values()]

    schedule()
    kubeflow.runs["r"] = {"run_id": "r", "state": "RUNNING", "recurring_run_id": next(iter(kubeflow.recurring))}
    assert (schedule(), list(kubeflow.runs)) == (["DISABLE", "ENABLE"], ["r"])
    kubeflow.runs["r"]["state"] = "SUCCEEDED"
    assert schedule() == ["ENABLE"]


def test_a_paused_schedule_is_made_disabled(cloud, kubeflow):
    KubeflowBackend(cloud.deployment, kubeflow.host).schedule("a", Schedule(cron="0 1 * * *", paused=True), PARAMETERS)
    assert [run["mode"] for run in kubeflow.recurring.values()] == ["DISABLE"]


def test_a_recurring_run_is_tied_to_its_page(cloud, kubeflow, tmp_path):
    backend = KubeflowBackend(cloud.deployment, kubeflow.host)
    backend.schedule("a", Schedule(cron="0 1 * * *"), PARAMETERS)
    [recurring] = kubeflow.recurring.values()
    kubeflow.runs["r"] = {"run_id": "r", "state": "RUNNING"}
    run = new_run(write_job(tmp_path / "job", job=DAILY))
    run.tie("r", "", recurring["runtime_config"]["parameters"]["run_page"])
    submission = run.record().submission
    assert (submission.on, backend.ending(submission.handle)) == ("kfp", None)
    backend.cancel(submission.handle)
    assert backend.ending(submission.handle) == CANCELLED


def test_a_time_zone_that_the_cluster_would_ignore_is_refused(kubeflow, tmp_path):
    job = write_job(tmp_path, job=DAILY | {"schedule": {"cron": "10 10 * * *", "timezone": "Asia/Tokyo"}})
    assert "10:10 (Asia/Tokyo)" in tpuline("schedule", job).stdout
    assert "--cluster-timezone" in tpuline("schedule", job, "--host", kubeflow.host, status=2).stderr
    assert kubeflow.recurring == {}


def test_a_missing_address_is_bad_input(cloud, monkeypatch):
    monkeypatch.delenv("KF_PIPELINES_ENDPOINT", raising=False)
    with pytest.raises(BadInput, match="Give --host"):
        KubeflowBackend(cloud.deployment).submit(PARAMETERS)


def test_a_closed_port_forward_is_named(cloud):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(TpulineError, match=r"does not answer at .*port-forward"):
            KubeflowBackend(cloud.deployment, f"http://127.0.0.1:{deaf.getsockname()[1]}").submit(PARAMETERS)


def test_a_cluster_that_wants_a_token_says_so_without_a_traceback(cloud, caplog):
    refusing = serve_json(lambda *_: (401, {"message": "Unauthorized"}))
    with refusing as host, pytest.raises(TpulineError, match=r"answered 401.*KF_PIPELINES_TOKEN"):
        KubeflowBackend(cloud.deployment, host).submit(PARAMETERS)
    assert "Traceback" not in caplog.text


@pytest.mark.slow
def test_a_multi_user_cluster_needs_a_namespace_and_is_given_it(cloud, kubeflow, tmp_path):
    kubeflow.multi_user = True
    with pytest.raises(TpulineError, match="--namespace"):
        KubeflowBackend(cloud.deployment, kubeflow.host).submit(PARAMETERS)
    job = write_job(tmp_path / "job", job=DAILY)
    place = ("--host", kubeflow.host, "--namespace", "team-a", "--stack", cloud.outputs)
    tpuline("schedule", job, *place)
    tpuline("run", job, "--on", "kfp", "--detach", *place)
    assert [experiment["namespace"] for experiment in kubeflow.experiments] == ["team-a"] * 2


def test_a_gateways_error_is_tried_again(cloud, kubeflow):
    backend = KubeflowBackend(cloud.deployment, kubeflow.host)
    handle = backend.submit(PARAMETERS)
    kubeflow.outages = [502]
    assert backend.running(handle)


def test_a_failed_run_gives_the_clusters_own_words(cloud, kubeflow):
    backend = KubeflowBackend(cloud.deployment, kubeflow.host)
    handle = backend.submit(PARAMETERS)
    assert backend.ending(handle) is None
    [run] = kubeflow.runs.values()
    tasks = [{"display_name": "convert", "error": {"message": "OOMKilled"}}, {"display_name": "release"}]
    run |= {"state": "FAILED", "run_details": {"task_details": tasks}}
    assert "convert: OOMKilled" in backend.ending(handle)
