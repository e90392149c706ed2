"""The train and release steps with the real clients, the emulator and real agents. Scripts keep them quick."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.emulated import ZONE, create, emulated, listed, log_of, order, train_job
from support.journal import read_journal
from support.node import until
from support.runs import write_job
from tpuline.cloud.emulator.machines import MACHINE
from tpuline.cloud.nodes import node_labels
from tpuline.cloud.processes import marked
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.documents.deployment import DeclaredNode
from tpuline.job.tpu import Tpu

SAVES_AND_WAITS = 'echo begun; echo saved > "$TPULINE_CHECKPOINTS/state"; sleep 600'


@pytest.fixture
def run(tmp_path, home):
    def run(script="true", faults=(), **sections):
        with emulated(home, faults) as apis:
            record = train_job(
                write_job(tmp_path / "job", job={"name": "test", "script": {"run": script}, **sections}), home
            )
            assert (listed(apis), apis.queue.due_times(), marked(MACHINE, home), record.listing.left) == (
                [],
                {},
                [],
                [],
            )
        return record

    return run


def outcomes(record):
    return [(rental.zone, rental.outcome) for rental in record.receipt.nodes]


@pytest.mark.parametrize("kind", ["nodes", "queuedResources"])
def test_the_deadline_exists_before_the_node_and_goes_after_it(run, home, kind):
    record = run(tpu={"queued": kind != "nodes", "spot": True})

    changes = [call for call in read_journal(home) if call["method"] != "GET"]
    assert [(call["method"], "/tasks" in call["path"]) for call in changes[:2]] == [("POST", True), ("POST", False)]
    assert [(call["method"], "/tasks" in call["path"]) for call in changes[-1:]] == [("DELETE", True)]
    name = f"projects/local/locations/{ZONE}/{kind}/{record.receipt.nodes[0].node}"
    assert changes[0]["body"]["task"]["httpRequest"]["url"].startswith(f"https://tpu.googleapis.com/v2/{name}")
    assert (record.failure, record.listing.zones) == (None, [ZONE])


def test_a_stock_out_moves_on_to_the_next_zone(run):
    record = run(faults=[f"stockout:{ZONE}"], tpu={"zones": [ZONE, "us-central1-a"]})
    assert outcomes(record) == [(ZONE, "stockout"), ("us-central1-a", "finished")]
    assert (record.receipt.attempts, record.receipt.nodes[0].billed_seconds) == (1, 0)


def test_a_queued_request_that_gets_no_capacity_is_withdrawn(run):
    record = run(faults=[f"stockout:{ZONE}"], tpu={"queued": True, "wait_minutes": 0.01})
    assert outcomes(record) == [(ZONE, "stockout")]


@pytest.mark.parametrize("queued", [False, True])
def test_a_quota_error_is_named_and_not_waited_out(run, queued):
    record = run(faults=["quota"], tpu={"queued": queued, "wait_minutes": 60})
    assert outcomes(record) == [(ZONE, "quota")]
    assert "PerProjectPerZoneForTPUAPI" in record.failure.message


def test_a_preempted_queued_request_is_replaced(run):
    script = 'echo 1; test -e "$TPULINE_CHECKPOINTS/x" || { touch "$TPULINE_CHECKPOINTS/x"; echo 2; sleep 600; }'
    record = run(script, ["preempt@2"], tpu={"queued": True, "spot": True})
    assert outcomes(record) == [(ZONE, "preempted"), (ZONE, "finished")]


def test_an_error_in_the_users_code_is_not_retried(run):
    record = run(f"{sys.executable} -c '1 / 0'")
    assert outcomes(record) == [(ZONE, "failed")]
    assert "ZeroDivisionError" in record.failure.message


@pytest.mark.slow
def test_a_hung_node_leaves_its_stacks_in_the_log_and_is_replaced(run, home, tmp_path):
    stuck = f"{sys.executable} -c 'import time; time.sleep(600)'"
    record = run(f"test -e {tmp_path}/once || (touch {tmp_path}/once; {stuck})", tpu={"stall_minutes": 0.15})
    assert outcomes(record) == [(ZONE, "hung"), (ZONE, "finished")]
    assert 'File "<string>", line 1' in log_of(home, record.run)


@pytest.mark.slow
def test_a_rehearsed_hang_is_found_without_the_usual_wait(run):
    record = run("echo one; sleep 1", ["hang@1"])
    assert outcomes(record) == [(ZONE, "hung"), (ZONE, "finished")]


def test_a_run_stops_before_its_budget_is_spent(run):
    record = run(SAVES_AND_WAITS, budget={"usd": 1, "hourly_usd": 360})
    assert record.failure.message.startswith("Stopped before passing the budget")
    assert f"--resume {record.run}" in record.failure.message
    assert record.receipt.nodes[0].deadline <= record.receipt.nodes[0].billed_from + 10


def test_a_slice_finishes_when_every_host_has(run, home):
    record = run('echo here > "$TPULINE_OUTPUT/mark"', tpu={"type": "v4-16"})
    assert record.failure is None
    assert len(list((home / layout.output(record.run)).rglob("mark"))) == 2


@pytest.fixture
def declared(home):
    """A node such as Pulumi makes, and a deployment that knows it."""
    with emulated(home) as apis:
        labels = node_labels("local", declared="mine")
        made = order("tl-mine", labels=labels, metadata={"tpuline-bucket": str(home)})
        assert create(apis, made) == ""
        apis.deployment.nodes = {"mine": DeclaredNode(id="tl-mine", zone=ZONE, tpu=Tpu())}
        FolderBucket(home).save(layout.DEPLOYMENT, apis.deployment)
        yield apis


def test_a_declared_node_is_kept_stopped_started_again_and_deleted(declared, tmp_path, home):
    for after, states in (("keep", ["READY"]), ("stop", ["STOPPED"]), ("delete", [])):
        job = write_job(
            tmp_path / after, job={"name": "test", "script": {"run": "true"}, "tpu": {"node": "mine", "after": after}}
        )
        record = train_job(job, home, declared.deployment.nodes)
        assert (record.failure, [rental.node for rental in record.receipt.nodes]) == (None, ["tl-mine"])
        assert ([node.status for node in listed(declared)], declared.queue.due_times()) == (states, {})
    assert "pulumi up" in train_job(job, home, declared.deployment.nodes).failure.message


def test_two_runs_never_share_a_declared_node(declared, tmp_path, home):
    script = {"run": f"touch {tmp_path}/begun; until test -e {tmp_path}/end; do sleep 0.1; done"}
    job = write_job(tmp_path / "job", job={"name": "test", "script": script, "tpu": {"node": "mine"}})
    with ThreadPoolExecutor(1) as background:
        first = background.submit(train_job, job, home, declared.deployment.nodes)
        try:
            until(lambda: (tmp_path / "begun").exists() or first.done())
            second = train_job(job, home, declared.deployment.nodes)
        finally:
            (tmp_path / "end").touch()
    assert f"Run {first.result().run} is using the node" in second.failure.message
    assert outcomes(first.result()) == [(ZONE, "finished")]
