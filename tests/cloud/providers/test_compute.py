"""Google's Compute Engine client, against the emulator."""

import subprocess
import sys
import time
from dataclasses import replace

import pytest

from support import discovery
from support.emulated import create, emulated, listed, outcome, resources
from support.journal import read_journal
from support.loopback import serve_json
from support.node import until
from tpuline.cloud.auth import ENDPOINT
from tpuline.cloud.clients import Apis
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.emulator.state import open_state
from tpuline.cloud.leasing.deadline import Deadline
from tpuline.cloud.nodes import ApiError, Busy, Exists, NodeRef, State, WrongState, new_order, node_labels, why_refused
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job.errors import BadInput
from tpuline.job.tpu import Machine, Tpu

ZONE = "us-central1-a"
REF = NodeRef("compute", ZONE, "tl-a")
OPERATION = f"zones/{ZONE}/operations/operation-1"
CPU = Machine(type="n2-standard-8").rented()


def order(apis, tpu, zone=ZONE, stack="local", **fields):
    made = new_order(apis.deployment, tpu, zone, tpu.spot, "test", queue_seconds=600)
    return replace(made, **{"labels": node_labels(stack), "limit_seconds": 3600} | fields)


def compute(apis):
    return apis.provider("compute")


def inserts(home):
    return [call["body"] for call in read_journal(home) if call["method"] == "POST" and "/instances" in call["path"]]


RENTED = [
    (Tpu(type="tpu7x-8", spot=True), "us-central1-c", "tpu7x-standard-4t", "SPOT"),
    (Tpu(type="v6e-8", api="compute", flex=True), "us-east5-a", "ct6e-standard-8t", "FLEX_START"),
    (Tpu(type="v5p-8", api="compute", reservation="ours"), "us-east5-a", "ct5p-hightpu-4t", "RESERVATION_BOUND"),
    (Machine(type="g2-standard-24", reservation="ours").rented(), ZONE, "g2-standard-24", "STANDARD"),
    (Machine(type="n1-standard-4+t4").rented(), ZONE, "n1-standard-4", "STANDARD"),
    (Machine(type="n1-standard-4", spot=True).rented(), ZONE, "n1-standard-4", "SPOT"),
    (Machine(type="e2-standard-4").rented(), "europe-west1-d", "e2-standard-4", "STANDARD"),
]


@pytest.mark.slow
def test_each_kind_is_asked_for_as_google_documents_privately_and_with_a_time_limit_and_goes_with_its_disk(home):
    with emulated(home) as apis:
        for tpu, zone, *_ in RENTED:
            made = order(apis, tpu, zone)
            assert create(apis, made) == ""
            node = compute(apis).get(made.ref)
            assert (node.status, node.type, node.spot) == ("READY", tpu.type, tpu.spot)
            assert listed(apis) == compute(apis).listing(zone) == [node]
            compute(apis).delete(made.ref)
            until(lambda: not listed(apis))
        assert resources(home) == []

    calls = [call for call in read_journal(home) if call["path"].startswith("/compute/")]
    assert [fault for call in calls for fault in discovery.faults(["compute.v1"], call)] == []
    for body, (tpu, _, machine_type, model) in zip(inserts(home), RENTED, strict=True):
        scheduling = body["scheduling"]
        assert (body["machineType"].split("/")[-1], scheduling["provisioningModel"]) == (machine_type, model)
        assert (scheduling["maxRunDuration"], scheduling["instanceTerminationAction"]) == (
            {"seconds": "3600"},
            "DELETE",
        )
        assert [list(interface) for interface in body["networkInterfaces"]] == [["subnetwork"]]
        assert body.get("reservationAffinity", {}).get("values") == (tpu.reservation and [tpu.reservation])
        assert body.get("params") == ({"requestValidForDuration": {"seconds": "600"}} if tpu.flex else None)


@pytest.mark.parametrize(("seconds", "wait"), [(1, 1), (10**9, 10**6)])
def test_a_limit_or_a_wait_beyond_googles_bounds_is_brought_within_them(home, seconds, wait):
    with emulated(home) as apis:
        for tpu in CPU, Machine(type="g2-standard-4", flex=True).rented():
            made = new_order(apis.deployment, tpu, ZONE, False, "test", wait)
            assert create(apis, replace(made, limit_seconds=seconds)) == ""


def test_google_deletes_a_machine_at_its_limit_with_no_deadline_and_no_command_running(home):
    with emulated(home) as apis:
        create(apis, order(apis, CPU))
        with open_state(home) as state:
            [instance] = state.of_kind("instances")
            assert instance["due"] == pytest.approx(time.time() + 3600, abs=600)
            instance["due"] -= 3600
        until(lambda: not resources(home))


def test_a_deadline_deletes_a_machine_and_withdraws_a_request(home):
    with emulated(home, ["stockout:us-east5-a"]) as apis:
        running, waiting = order(apis, CPU), order(apis, Tpu(type="v6e-1", api="compute", flex=True), "us-east5-a")
        create(apis, running)
        operation = compute(apis).create(waiting)
        assert (compute(apis).get(waiting.ref).state, compute(apis).result(operation)) == (State.WAITING, None)
        for each in running, waiting:
            Deadline(apis, each.ref).move(time.time())
        until(lambda: not resources(home))
        assert compute(apis).result(operation)


@pytest.mark.parametrize(("fault", "reason"), [(f"stockout:{ZONE}", "stockout"), ("quota", "quota")])
def test_a_second_try_after_a_lost_reply_learns_why_the_first_failed(home, fault, reason):
    with emulated(home, [fault]) as apis:
        made = order(apis, CPU)
        assert (operation := compute(apis).create(made)) == compute(apis).create(made)
        assert (why_refused(outcome(compute(apis), operation)), resources(home)) == (reason, [])


def test_a_listing_holds_only_the_stacks_machines_from_every_page(home):
    with emulated(home) as apis:
        ours = [order(apis, CPU, zone) for zone in [ZONE, "us-west4-b"] * 26]
        for each in (*ours, order(apis, CPU, stack="other")):
            compute(apis).create(each)
        assert sorted(node.ref.id for node in compute(apis).listing("-")) == sorted(each.ref.id for each in ours)


@pytest.fixture
def apis(home):
    return Apis(local_deployment(FolderBucket(home)))


@pytest.mark.parametrize(
    ("code", "reason", "message", "meaning"),
    [
        (403, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries'", Busy),
        (403, "forbidden", "Required 'compute.instances.delete' permission", ApiError),
        (400, "resourceNotReady", "The resource 'projects/local/zones/a/instances/n' is not ready", WrongState),
        (409, "alreadyExists", "The resource 'projects/local/zones/a/instances/n' already exists", Exists),
        (503, "backendError", "Internal error. Please try again", Busy),
    ],
)
def test_an_error_reply_is_told_apart_and_not_retried(apis, monkeypatch, code, reason, message, meaning):
    calls, error = [], {"message": message, "errors": [{"reason": reason}]}
    with serve_json(lambda *call: calls.append(call) or (code, {"error": error})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        for call in compute(apis).delete, compute(apis).get, lambda _: compute(apis).result(OPERATION):
            with pytest.raises(ApiError) as raised:
                call(REF)
            assert type(raised.value) is meaning
    assert len(calls) == 3


def test_a_zone_that_will_never_have_the_set_up_is_no_stock_out(apis, monkeypatch):
    details = [{"errorInfo": {"reason": "configuration_availability"}, "novelty": 1}]
    error = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "message": "No resources.", "errorDetails": details}
    with serve_json(lambda *_: (200, {"status": "DONE", "error": {"errors": [error]}})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        assert why_refused(compute(apis).result(OPERATION)) == "refused"


def test_a_listing_that_misses_a_zone_confirms_nothing(apis, monkeypatch):
    with serve_json(lambda *_: (200, {"unreachables": [f"zones/{ZONE}"]})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(Busy, match=ZONE):
            compute(apis).listing("-")


def test_a_stack_without_the_rights_orders_nothing(apis):
    apis.deployment.compute = False
    with pytest.raises(BadInput, match=r"may not rent through Compute Engine\. Add the job to tpuline:jobs"):
        order(apis, CPU)


def test_the_slow_client_is_not_loaded_while_there_is_no_machine():
    code = (
        "import sys; from tpuline.cli.main import app; import tpuline.components.release.step;"
        "app(['tpu', 'list'], standalone_mode=False); assert 'google.cloud.compute_v1' not in sys.modules"
    )
    assert "holds no node" in subprocess.check_output([sys.executable, "-c", code], text=True)
