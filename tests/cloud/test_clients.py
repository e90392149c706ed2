"""What Google's replies mean to the lease, through the real clients."""

import pytest

from support.emulated import order
from support.loopback import serve_json
from tpuline.cloud.clients import ENDPOINT, Apis
from tpuline.cloud.emulator.local import local_site
from tpuline.cloud.folder import FolderBucket
from tpuline.cloud.nodes import ApiError, Busy, Exists, Missing, WrongState, refusal

QUOTA = "Quota limit 'TPUV5sPodPerProjectPerZoneForTPUAPI' has been exceeded. Limit: 0 in zone us-east5-a"


@pytest.fixture
def apis(home):
    return Apis(local_site(FolderBucket(home)))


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
def test_an_error_reply_is_told_apart_and_not_retried(apis, monkeypatch, status, message, meaning):
    calls = []
    with serve_json(lambda *call: calls.append(call) or (status, {"error": {"message": message}})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(ApiError) as raised:
            apis.delete(order("n").name)
    assert (type(raised.value), len(calls)) == (meaning, 1)


def test_a_listing_that_misses_a_zone_confirms_nothing(apis, monkeypatch):
    with serve_json(lambda *_: (200, {"unreachable": ["us-west4-a"]})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        with pytest.raises(Busy, match="us-west4-a"):
            apis.listing("-")


@pytest.mark.filterwarnings("ignore:Unrecognized")
def test_a_state_newer_than_the_client_is_unknown(apis, monkeypatch):
    with serve_json(lambda *_: (200, {"name": order("n").name, "state": 99})) as endpoint:
        monkeypatch.setenv(ENDPOINT, endpoint)
        assert apis.get(order("n").name).state == "UNKNOWN"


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
    assert refusal(message) == reason
