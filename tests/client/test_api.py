import json
import os
import signal
import subprocess
import threading

import pandas as pd
import pytest

from support import TPULINE, tpuline, tpuline_json
from support.command import printed
from support.history import History
from support.node import until
from support.replay import stored_request
from support.runs import write_job
from support.stack import open_cloud
from tpuline import BadInput, Client, TpulineError
from tpuline.client.runs import follow, logs
from tpuline.components.perform import begin
from tpuline.job import layout
from tpuline.job.documents.record import Record
from tpuline.pipelines.plan import make_plan

SCRIPT = {"name": "x", "script": {"run": "true"}}


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "CLOUD_POLL_SECONDS", 0.01)
    monkeypatch.setattr(logs, "FOLLOW_SECONDS", 0.01)
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    with open_cloud(tmp_path) as cloud:
        cloud.google.execute = False
        yield cloud


@pytest.fixture
def client(cloud):
    return Client(cloud.outputs)


def states(cloud):
    return [job["state"].removeprefix("PIPELINE_STATE_") for job in cloud.google.jobs.values()]


def test_each_method_returns_what_its_command_prints(home, tmp_path):
    client = Client()
    history = History(client.bucket, tmp_path / "job")
    first, second = (history.finish(number).run for number in (1, 2))
    name = client.record(first).name
    for method, *words in [("runs",), ("wait", first), ("show", name), ("diff", first, second), ("models", name)]:
        assert getattr(client, method)(*words) == json.loads(printed(method, *words, "--json"))
    assert [run["run"] for run in client.runs(limit=1)["runs"]] == [second]
    assert [client.rollback(name)["current"], client.promote(name, "2", reason="Fine.")["current"]] == [1, 2]


def test_a_table_goes_to_the_bucket_by_its_content(client, cloud):
    def source(values):
        job = SCRIPT | {"data": {"kind": "table", "source": pd.DataFrame({"a": values}), "target": "a"}}
        return client.show(client.run(job, detach=True))["job"]["data"]["source"]

    assert source([1, 2]) == source([1, 2]) != source([1, 3])
    assert client.bucket.exists(source([1, 2]).removeprefix(f"{cloud.deployment.bucket}/"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Client().run(SCRIPT | {"buget": {}}), "the job: unknown key 'buget'. Did you mean 'budget'"),
        (lambda: Client().run(SCRIPT, on="vertex"), "needs a stack"),
        (lambda: Client().run(SCRIPT, on="Vertex AI"), "Did you mean 'vertex'"),
        (lambda: Client().run(SCRIPT, replicas=0), "give 1 to 256"),
        (lambda: Client().run([SCRIPT]), "or a dict of its keys"),
        (lambda: Client().predict("x", [{"a": 1}]), "an Arrow or pandas table, not a dict"),
        (lambda: Client().predict("x", lenght=3), "Did you mean 'length'"),
        (lambda: Client().wait("x"), "holds no runs"),
        (lambda: Client().promote("x", "latest"), "a whole number"),
        (lambda: Client(""), "name is empty"),
    ],
)
def test_bad_input_names_the_fix_and_starts_nothing(call, message, home):
    with pytest.raises(BadInput, match=message):
        call()
    assert not (home / layout.RUNS).exists()


def test_cancel_by_name_finds_the_live_run_behind_a_newer_one_and_will_not_guess(client, cloud):
    older, newer = (client.run(SCRIPT, detach=True)["run"] for _ in range(2))
    with pytest.raises(BadInput, match=f"2 live runs: {newer}, {older}"):
        client.cancel("x")
    with pytest.raises(BadInput, match="holds no run ''"):
        client.cancel("")
    assert states(cloud) == ["RUNNING", "RUNNING"]
    client.cancel(newer)
    assert (client.cancel("x")["run"], states(cloud)) == (older, ["CANCELLED", "CANCELLED"])
    assert client.cancel("x")["run"] == newer
    assert printed("runs", "--stack", cloud.outputs).count("cancelled in convert") == 2
    assert client.record(older).status == "failed"  # The first release's schedules know no other word.


def test_wait_gives_up_in_time_and_leaves_the_run_alone(client, cloud):
    run = client.run(SCRIPT, detach=True)
    with pytest.raises(TimeoutError):
        client.wait(run, timeout=0.05)
    assert tpuline_json("wait", "x", "--timeout", 0, "--stack", cloud.outputs, status=124)["status"] == "running"
    assert states(cloud) == ["RUNNING"]


def test_a_run_is_followed_outside_the_main_thread_and_leaves_the_programs_handlers(client, cloud):
    cloud.google.cpu_quota, results = 0, []
    handlers = [signal.getsignal(number) for number in signal.Signals]
    (thread := threading.Thread(target=lambda: results.append(client.run(SCRIPT)))).start()
    thread.join()
    assert [run["status"] for run in (*results, client.run(SCRIPT))] == ["failed", "failed"]
    assert [signal.getsignal(number) for number in signal.Signals] == handlers


def test_a_waiter_that_slept_through_a_cancel_and_a_resume_leaves_the_new_execution_alone(client, cloud):
    stale = client.record(client.run(SCRIPT, detach=True))
    client.run(resume=client.cancel("x"), detach=True)
    with pytest.raises(TimeoutError):
        follow.wait(client, stale, timeout=0.05)
    assert (follow.settle(client, stale).status, client.as_it_stands(stale).status) == ("running", "running")


def test_a_run_that_the_index_cannot_take_does_not_read_as_running(client):
    client.bucket.write(layout.job_runs("x"), b"{")
    with pytest.raises(TpulineError, match="delete the whole folder index"):
        client.run(SCRIPT)
    assert [record.status for record in client.records()] == ["failed"]


def test_a_client_stays_where_it_was_opened(cloud, tmp_path, monkeypatch):
    monkeypatch.delenv("TPULINE_HOME")
    local, remote = Client(), Client("../stack.json")
    (elsewhere := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(elsewhere)
    assert (local.bucket.url, remote.deployment) == (str(tmp_path / "job" / ".tpuline"), cloud.deployment)


@pytest.mark.slow
def test_closing_a_real_terminal_leaves_a_cloud_run_going(cloud, tmp_path):
    command = [TPULINE, "run", write_job(tmp_path / "job", job=SCRIPT), "--on", "vertex", "--stack", cloud.outputs]
    window, terminal = os.openpty()
    with subprocess.Popen(["setsid", "--ctty", *command], stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        while b"Run " not in os.read(window, 4096):
            pass
        os.close(window)
    assert (process.returncode, states(cloud)) == (129, ["RUNNING"])


def scheduled(client, cloud, tmp_path):
    """A firing that has got as far as its first step."""
    draft = make_plan(write_job(tmp_path / "job", job=SCRIPT | {"schedule": {"cron": "0 3 * * 1"}}))
    draft.store(client.bucket)
    job = cloud.google.fire(stored_request(cloud.deployment, draft))
    begin(client.bucket.url, draft.digest, "", "41").tie("41", job, "")
    return cloud.google.jobs[job]


def test_a_scheduled_run_that_was_cancelled_in_the_console_ends_and_can_be_resumed(client, cloud, tmp_path):
    job = scheduled(client, cloud, tmp_path)
    with pytest.raises(BadInput, match="still going"):
        client.run(resume="41")
    job["state"] = "PIPELINE_STATE_CANCELLED"
    assert client.logs("x", follow=True)["status"] == "cancelled"
    assert tpuline_json("wait", "x", "--stack", cloud.outputs, status=1)["nodes_left"] == 0
    assert client.run(resume="41", detach=True)["status"] == "running"


def test_cancelling_a_scheduled_run_tells_vertex_ai(client, cloud, tmp_path):
    scheduled(client, cloud, tmp_path)
    assert (client.cancel("x")["run"], states(cloud)) == ("41", ["CANCELLED"])


@pytest.mark.slow
def test_a_real_firing_stores_its_job(client, cloud, tmp_path):
    cloud.google.execute = True
    draft = make_plan(write_job(tmp_path / "job", job=SCRIPT | {"schedule": {"cron": "0 3 * * 1"}}))
    draft.store(client.bucket)
    job = cloud.google.fire(stored_request(cloud.deployment, draft))
    until(lambda: any(record.submission for record in client.records()))
    assert (client.record("x").submission.handle, client.cancel("x")["status"]) == (job, "cancelled")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status", "state"), [(signal.SIGHUP, 129, "RUNNING"), (signal.SIGTERM, 1, "CANCELLED")]
)
def test_a_hang_up_leaves_a_cloud_run_going_and_a_termination_cancels_it(cloud, tmp_path, number, status, state):
    command = [TPULINE, "run", write_job(tmp_path / "job", job=SCRIPT), "--on", "vertex", "--stack", cloud.outputs]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        run = next(line for line in process.stdout if line.startswith("Run ")).split()[1]
        process.send_signal(number)
        said = process.stdout.read()
    assert (process.returncode, states(cloud)) == (status, [state])
    assert (f"tpuline cancel {run} --stack {cloud.outputs}" in said) == (state == "RUNNING")


def test_following_a_log_lists_only_its_end_and_misses_no_late_part(client, cloud):
    folder = layout.logs(run := client.run(SCRIPT, detach=True)["run"])
    for second in range(40):
        client.bucket.write(f"{folder}/20200101T0000{second:02}.000000-node.log", b"old\n")
    cloud.storage.page_size, reader = 10, logs.LogReader(client.bucket, run)
    assert "".join(reader.read(reader.new_keys())) == "old\n" * 40
    client.bucket.write(f"{folder}/20190101T000000.000000-node.log", b"late\n")
    client.bucket.write(f"{folder}/20200101T000100.000000-node.log", b"new\n")
    cloud.storage.journal.clear()
    assert (list(reader.read(reader.new_keys())), len(cloud.storage.journal)) == (["new\n"], 2)
    assert list(reader.read(reader.new_keys(thorough=True))) == ["late\n"]


def test_a_line_that_a_node_left_unfinished_does_not_swallow_the_next():
    client, time = Client(), "2020-01-01T00:00:00.000Z"
    client.bucket.save(layout.record("r"), Record(run="r", name="x", plan="p"))
    for number, part in enumerate([f"{time} ep", "och", f"{time} --- lost ---\n", f"{time} again\n"]):
        client.bucket.write(f"{layout.logs('r')}/{number}.log", part.encode())
    assert client.logs("r")["log"] == f"{time} epoch\n{time} --- lost ---\n{time} again\n"


def test_verbose_shows_the_calls(client, cloud):
    client.bucket.save(layout.record("r"), Record(run="r", name="x", plan="p"))
    line = f"storage.objects.get {client.bucket.locate(layout.record('r'))}"
    assert line in tpuline("logs", "r", "--stack", cloud.outputs, "--verbose").stderr
    assert printed("logs", "r", "--stack", cloud.outputs) == ""
