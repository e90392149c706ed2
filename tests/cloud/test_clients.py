"""What Google's replies mean to the lease, through the real clients."""

import logging

import pytest

from support.emulated import order
from support.loopback import serve_json
from tpuline.cloud.auth import ENDPOINT
from tpuline.cloud.clients import Apis
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.nodes import ApiError, Asleep, Busy, Exists, Missing, State, WrongState, why_refused
from tpuline.cloud.storage.folder import FolderBucket

OPERATION = "projects/local/locations/us-west4-a/operations/operation-1"
QUOTA = "Quota limit 'TPUV5sPodPerProjectPerZoneForTPUAPI' has been exceeded. Limit: 0 in zone us-east5-a"


@pytest.fixture
def provider(home):
    return Apis(local_deployment(FolderBucket(home))).provider("tpu")


@pytest.mark.parametrize(
    ("status", "message", "meaning"),
    [
        (404, "Resource 'n' was not found", Missing),
        (409, "Resource 'n' already exists", Exists),
        (400, "DeleteQueuedResource is not supported when state is PROVISIONING", WrongState),
        (403, "Permission 'tpu.nodes.delete' denied", ApiError),
        (429, QUOTA, ApiError),
        (429, "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute'", Busy),
        (503, "The service is currently unavailable", Busy),
    ],
)
def test_an_error_reply_is_told_apart_and_not_retried(provider, monkeypatch, status, message, meaning):
    calls = []
    with serve_json(lambda *call: calls.append(call) or (status, {"error": {"message": message}})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(ApiError) as raised:
            provider.delete(order("n").ref)
    assert (type(raised.value), len(calls)) == (meaning, 1)


@pytest.mark.parametrize("project", ["real-estate", "state-lab", "capacity-lab", "capacity", "exists"])
@pytest.mark.parametrize(
    ("code", "status", "message", "meaning"),
    [
        (400, "INVALID_ARGUMENT", "Invalid label for projects/{}/locations/a/nodes/n", ApiError),
        (403, "PERMISSION_DENIED", "pipeline@{0}.iam.gserviceaccount.com has no access to project {0}", ApiError),
        (409, "ABORTED", "Unable to queue the operation on tl-{}-1", WrongState),
        (429, "RESOURCE_EXHAUSTED", "Too many requests for project {}", Busy),
    ],
)
def test_a_projects_name_does_not_change_what_an_error_means(
    provider, monkeypatch, project, code, status, message, meaning
):
    provider.deployment.project = project
    with serve_json(lambda *_: (code, {"error": {"status": status, "message": message.format(project)}})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(ApiError) as raised:
            provider.delete(order("n").ref)
    assert (type(raised.value), why_refused(str(raised.value))) == (meaning, "refused")


def test_a_queue_that_is_not_found_may_be_asleep(provider, monkeypatch):
    queue = Apis(provider.deployment).queue
    with serve_json(lambda *_: (404, {"error": {"message": "Requested entity was not found."}})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        for call in queue.due_times, lambda: queue.add("task", 0, "DELETE", "https://tpu.invalid", None):
            with pytest.raises(Asleep, match=r"queues/deadlines.*pulumi up --refresh"):
                call()
        queue.delete("task")


def test_each_call_is_logged_without_its_body_or_its_reply(provider, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "tpuline")
    with serve_json(lambda *_: (503, {"error": {"message": "hunter2"}})) as endpoint, pytest.raises(Busy):
        monkeypatch.setenv(ENDPOINT, endpoint)
        provider.create(order("n", metadata={"startup-script": "hunter2"}))
    assert caplog.messages == ["TpuApi.create node n in us-west4-a, a v5litepod-1: Busy"]


def test_a_listing_that_misses_a_zone_confirms_nothing(provider, monkeypatch):
    with serve_json(lambda *_: (200, {"unreachable": ["us-west4-a"]})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(Busy, match="us-west4-a"):
            provider.listing("-")


@pytest.mark.filterwarnings("ignore:Unrecognized")
def test_a_state_newer_than_the_client_is_unknown(provider, monkeypatch):
    with serve_json(lambda *_: (200, {"name": provider.path(order("n").ref), "state": 99})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        node = provider.get(order("n").ref)
    assert (node.state, node.status) == (State.IMPAIRED, "UNKNOWN")


def operation(metadata="google.cloud.common.OperationMetadata", **fields):
    return {"name": OPERATION, "metadata": {"@type": f"type.googleapis.com/{metadata}", "verb": "create"}, **fields}


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({}, None),
        ({"done": True, "response": {"@type": "type.googleapis.com/google.cloud.tpu.v2.Node", "novelty": 1}}, ""),
        ({"done": True, "error": {"code": 8, "message": "No room", "details": [{"@type": "a/novel.Type"}]}}, "No room"),
        ({"done": True, "error": {"code": 13}}, "error 13"),
    ],
)
def test_an_operation_is_read_whatever_it_holds_that_is_newer_than_the_client(provider, monkeypatch, fields, result):
    with serve_json(lambda *_: (200, operation("novel.Metadata", **fields))) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        assert provider.result(OPERATION) == result


def test_an_operation_that_google_forgot_is_missing(provider, monkeypatch):
    with serve_json(lambda *_: (404, {"error": {"message": "Not found"}})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(Missing):
            provider.result(OPERATION)


@pytest.mark.parametrize("metadata", ["google.cloud.common.OperationMetadata", "google.cloud.tpu.v2.OperationMetadata"])
def test_every_change_takes_either_type_of_metadata(provider, monkeypatch, metadata):
    node, request = order("n"), order("n", queued=True, queue_seconds=60)
    with serve_json(lambda *_: (200, operation(metadata))) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        assert [provider.create(node), provider.create(request), provider.start(node.ref)] == [OPERATION] * 3
        provider.stop(node.ref)
        provider.delete(node.ref)
        provider.delete(request.ref)


def test_a_reply_that_cannot_be_parsed_counts_as_lost(provider, monkeypatch):
    with serve_json(lambda *_: (200, operation("novel.Metadata"))) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(Busy, match=r"novel\.Metadata"):
            provider.create(order("n"))


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ('There is no more capacity in the zone "us-west4-a"; you can try in another zone [EID: 0x1]', "stockout"),
        ("Insufficient capacity. Try again in a few minutes.", "stockout"),
        ("an internal error has occurred", "stockout"),
        ("Quota 'TPUV5sLitepodPerProjectPerZoneForTPUAPI' exhausted. Limit 4 in zone us-west4-a", "quota"),
        (QUOTA, "quota"),
        ("The accelerator v3-8 was not found in zone us-west4-a", "refused"),
    ],
)
def test_a_stock_out_is_told_from_a_quota_error(message, reason):
    assert why_refused(message) == reason
