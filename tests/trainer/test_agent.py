"""The agent, with scripts and small stand-ins for the worker as its work."""

import io
import signal
import subprocess
import sys
import zipfile
from itertools import pairwise

import pytest

from support.node import NODE, running_node, store_plan, until
from support.storage import serve_storage
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout

MODEL = {"data": {"kind": "table", "source": "rows.csv", "target": "y"}, "model": {"recipe": "mlp"}}
STRAGGLERS = "sleep 900 & python -c 'import os, time; os.setsid(); print(\"away\"); time.sleep(900)' & wait"
REPORT = """
import json, os, signal, sys, time
def report(**progress):
    file = sys.argv[sys.argv.index("--progress") + 1]
    with open(file + ".new", "w") as new:
        json.dump(progress, new)
    os.replace(file + ".new", file)
"""


@pytest.fixture
def node(tmp_path):
    with running_node(tmp_path) as node:
        yield node


def assign_worker(node, source):
    """A plan from another release of tpuline, whose worker is this source."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in {"__init__": "", "trainer/__init__": "", "trainer/worker": REPORT + source}.items():
            archive.writestr(f"tpuline/{name}.py", text)
    node.assign(store_plan(node.bucket, node.folder / "job", tpuline=packed.getvalue(), **MODEL)[0])


def test_the_agent_imports_no_framework():
    loaded = "import sys, tpuline.trainer.agent, tpuline.trainer.script.runner; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", loaded], text=True).split()
    assert not {"tensorflow", "keras", "jax", "numpy", "kfp"} & set(modules)


def test_an_idle_node_keeps_beating(node):
    first = until(node.heartbeat)
    assert first.assignment is None
    until(lambda: node.heartbeat().time > first.time)


def test_each_assignment_runs_with_its_own_plans_tpuline(node):
    for step in (7, 8):
        assign_worker(node, f"print('release {step}'); report(phase='finished', step={step})")
        assert node.wait_for().step == step
    assert node.log() == "release 7\nrelease 8\n"


@pytest.mark.parametrize(
    ("ending", "phase", "cause", "retry"),
    [
        ("os.abort()", "starting", "Aborted", True),
        ("os.abort()", "training", "Aborted", False),
        ("print('std::bad_alloc'); os.abort()", "starting", "bad_alloc", False),
        ("os.kill(os.getpid(), signal.SIGKILL)", "starting", "out of memory", False),
        ("os.kill(os.getpid(), signal.SIGTERM)", "training", "shuts down", True),
        ("report(phase='stopped', step=3)", "training", "shuts down", True),
        ("import absent", "starting", "No module named 'absent'", False),
        ("sys.exit(0)", "training", "status 0", False),
    ],
)
def test_a_worker_that_dies_is_reported_with_its_cause(node, ending, phase, cause, retry):
    assign_worker(node, f"report(phase={phase!r}, step=3); {ending}")
    progress = node.wait_for()
    assert (progress.phase, progress.step, progress.retry) == ("failed", 3, retry)
    assert cause in progress.error


def test_a_new_assignment_starts_only_when_all_of_the_old_one_has_ended(node, tmp_path):
    take_device = f"import fcntl; device = open({str(tmp_path / 'device')!r}, 'w'); fcntl.flock(device, 6)\n"
    assign_worker(node, take_device + "os.fork() or (os.setsid(), report(phase='training')); time.sleep(900)")
    node.wait_for(lambda progress: progress.phase == "training")
    assign_worker(node, take_device + "report(phase='finished')")
    assert node.wait_for().phase == "finished"


def test_withdrawing_the_assignment_ends_the_work_and_leaves_the_node_idle(node):
    node.assign_script(STRAGGLERS)
    node.wait_for(lambda progress: progress.step == 1)
    node.bucket.delete(layout.assignment(NODE))
    until(lambda: node.heartbeat().assignment is None)
    assert [process.pid for process in node.processes()] == [node.agents[0].pid]
    assert node.log() == "away\n"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_agent(node, ending):
    node.assign_script(STRAGGLERS)
    node.wait_for(lambda progress: progress.step == 1)
    assert len(node.processes()) >= 5
    node.agents[0].send_signal(ending)
    until(lambda: not node.processes())


def test_work_that_had_ended_is_not_run_again_after_a_restart(node):
    node.assign_script("echo once; exit 3")
    node.wait_for()
    node.pull_the_plug()
    node.boot()
    for _ in range(3):
        last = node.heartbeat()
        until(lambda last=last: node.heartbeat().time > last.time)
        assert node.heartbeat().progress.phase == "failed"
    assert node.log() == "once\n"


def test_a_missing_plan_fails_the_work_and_not_the_agent(node):
    node.assign("absent")
    progress = node.wait_for()
    assert "plans/absent.json" in progress.error
    assert not progress.retry


def test_a_worker_with_no_handlers_yet_survives_a_request_for_stacks_and_can_be_stopped(node):
    assign_worker(node, "report(phase='starting', step=1); time.sleep(900)")
    node.wait_for(lambda progress: progress.step == 1)
    node.request("stacks")
    for _ in range(2):
        last = node.heartbeat()
        until(lambda last=last: node.heartbeat().time > last.time)
    node.request("stop")
    assert node.wait_for().phase == "stopped"


def test_only_host_0_of_a_slice_trains_and_the_others_end_with_it(tmp_path):
    with running_node(tmp_path, hosts=2) as node:
        assign_worker(node, "print(sys.argv[sys.argv.index('--hosts') + 1]); report(phase='finished')")
        assert [node.wait_for(worker=worker).phase for worker in (0, 1)] == ["finished"] * 2
        assert node.log() == "127.0.0.1,127.0.0.1\n"


def test_heartbeats_to_cloud_storage_are_a_second_apart(tmp_path):
    with serve_storage(), running_node(tmp_path, bucket=open_bucket("gs://bucket")) as node:
        node.assign_script("while true; do echo line; sleep 0.05; done")
        times = set()
        until(lambda: (beat := node.heartbeat()) and (times.add(beat.time) or len(times) == 5))
    assert min((later - earlier).total_seconds() for earlier, later in pairwise(sorted(times))) >= 1


def test_an_agent_that_may_not_write_names_the_permission(tmp_path):
    command = [sys.executable, "-P", "-m", "tpuline.trainer.agent", "--bucket", "gs://bucket", "--node", NODE]
    with serve_storage() as storage:
        storage.deny = lambda call: call.writes
        done = subprocess.run([*command, "--work", tmp_path, "--stand-in", "0"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "storage.objects.create" in done.stderr
    assert "roles/storage.objectUser" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_agent_waits_for_a_new_grant_to_hold(tmp_path):
    with serve_storage() as storage:
        storage.deny = lambda call: len(storage.journal) < 2
        with running_node(tmp_path, bucket=open_bucket("gs://bucket"), stand_in=None) as node:
            until(lambda: storage.objects or node.agents[0].poll() is not None)
            assert node.heartbeat()
