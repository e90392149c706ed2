"""The emulator, as Google's own clients find it."""

import time

import pytest
from google.api_core.exceptions import ResourceExhausted

from support import discovery
from support.emulated import ZONE, create, emulated, listed, order, outcome
from support.journal import read_journal
from support.node import until
from tpuline.cloud.clients import Apis
from tpuline.cloud.emulator import state as emulator_state
from tpuline.cloud.emulator import tasks
from tpuline.cloud.emulator.local import serve
from tpuline.cloud.emulator.service import parse_faults
from tpuline.cloud.emulator.state import open_state
from tpuline.cloud.leasing.deadline import Deadline
from tpuline.cloud.nodes import ApiError, Exists, Missing, State, WrongState
from tpuline.cloud.processes import alive
from tpuline.cloud.providers.tpu_api import tpu_client
from tpuline.job.errors import BadInput

PARENT = f"projects/local/locations/{ZONE}"
NODE = {"accelerator_type": "v5litepod-16", "runtime_version": "v2-alpha-tpuv5-lite"}


def test_operations_end_with_the_node_and_then_without_it(home):
    with emulated(home) as apis:
        client = tpu_client("someone")
        assert (
            outcome(apis.provider("tpu"), client.create_node(parent=PARENT, node_id="a", node=NODE).operation.name)
            == ""
        )
        node = client.get_node(name=f"{PARENT}/nodes/a")
        assert (node.state.name, len(node.network_endpoints)) == ("READY", 4)
        client.delete_node(name=node.name).result()
        assert apis.provider("tpu").get(order("a").ref) is None
        with pytest.raises(Missing):
            apis.provider("tpu").delete(order("a").ref)


def test_an_operation_is_asked_for_as_the_pipeline_and_as_google_documents(home):
    with emulated(home) as apis:
        assert create(apis, order("a")) == ""
    asked = [request for request in read_journal(home) if "/operations/" in request["path"]]
    assert {request["token"] for request in asked} == {apis.deployment.pipeline_account}
    assert discovery.faults(["tpu.v2"], asked[0]) == []


def test_a_stock_out_comes_in_the_finished_operation(home):
    with emulated(home, [f"stockout:{ZONE}"]):
        operation = tpu_client("someone").create_node(parent=PARENT, node_id="a", node=NODE)
        with pytest.raises(ResourceExhausted, match="no more capacity"):
            operation.result()


def test_lists_come_in_pages_and_outlast_the_server(home):
    with emulated(home) as apis:
        for name in "cab":
            apis.provider("tpu").create(order(name))
        apis.provider("tpu").create(order("elsewhere", "us-central1-a"))
    with emulated(home) as apis:
        pages = tpu_client("someone").list_nodes({"parent": PARENT, "page_size": 2}).pages
        assert [[node.name[-1] for node in page.nodes] for page in pages] == [["a", "b"], ["c"]]
        assert len(listed(apis)) == 4


@pytest.mark.parametrize(
    ("refused", "error", "words"),
    [
        (order("taken"), Exists, "already exists"),
        (order("Capital"), ApiError, "Invalid resource name"),
        (order("a", kind="v3-8"), ApiError, "not found in zone"),
        (order("a", labels={"run": "Two Words"}), ApiError, "Invalid label"),
    ],
)
def test_bad_orders_are_refused(home, refused, error, words):
    with emulated(home) as apis:
        apis.provider("tpu").create(order("taken"))
        with pytest.raises(error, match=words):
            apis.provider("tpu").create(refused)


def test_a_request_holds_quota_after_its_node_has_gone(home):
    request = order("first", queued=True, queue_seconds=60)
    with emulated(home, ["quota:1"]) as apis:
        create(apis, request)
        apis.provider("tpu").delete(order("first").ref)
        until(lambda: apis.provider("tpu").get(request.ref).state is State.SUSPENDED)
        assert "Quota" in create(apis, order("second"))
        apis.provider("tpu").delete(request.ref)
        until(lambda: not listed(apis, ZONE))
        assert create(apis, order("second")) == ""


def test_a_running_node_cannot_be_started(home):
    with emulated(home) as apis:
        create(apis, order("a"))
        with pytest.raises(WrongState):
            apis.provider("tpu").start(order("a").ref)


def test_deadlines_fire_with_no_command_running_and_then_nothing_runs(home):
    doomed, queued, stopped = order("doomed"), order("queued", queued=True, queue_seconds=60), order("stopped")
    with emulated(home) as apis:
        for each in (doomed, queued, stopped, order("spared")):
            create(apis, each)
    with serve(home):
        apis = Apis(apis.deployment)
        for each in doomed, queued, stopped:
            Deadline(apis, each.ref, stop=each is stopped, retry_seconds=60).move(time.time() + 1)
        with pytest.raises(Exists):
            apis.queue.add(min(apis.queue.due_times()), time.time(), "DELETE", "https://tpu.invalid", None)
        with open_state(home) as state:
            dispatcher = state.dispatcher
    until(lambda: not alive(dispatcher))
    with emulated(home) as apis:
        until(lambda: {node.ref.id: node.status for node in listed(apis)} == {"spared": "READY", "stopped": "STOPPED"})


def test_a_deadline_whose_node_is_gone_is_retried_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(tasks, "RETRY_SECONDS", -1)
    state, sent = emulator_state.State(), []
    tasks.create(state, "queue", {"httpRequest": {"url": "https://tpu.invalid"}})
    for _ in range(2 * tasks.MAX_DISPATCHES):
        tasks.dispatch(state, lambda *request: sent.append(request) or 404)
    assert (len(sent), state.has_timers()) == (tasks.MAX_DISPATCHES, False)


@pytest.mark.parametrize("fault", ["preempt", "preempt@0", "hang@-1", "hang@1.5", "stockout:", "stockout:us-west4", ""])
def test_a_fault_that_means_nothing_is_refused(fault):
    with pytest.raises(BadInput, match="--fault"):
        parse_faults([fault])
