import pytest

from tpuline.infra.deadlines import TASKS_REGIONS, queue_region


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        ("us-west4", "us-west4"),
        ("us-east5", "us-central1"),
        ("us-central2", "us-central1"),
        ("northamerica-south1", "northamerica-northeast1"),
        ("southamerica-west1", "southamerica-east1"),
        ("europe-west4", "europe-west1"),
        ("me-west1", "europe-west1"),
        ("asia-south2", "asia-southeast1"),
        ("antarctica-south1", "us-central1"),
    ],
)
def test_the_queue_stays_in_its_region_or_moves_to_one_with_cloud_tasks(region, expected):
    assert queue_region(region) == expected
    assert expected in TASKS_REGIONS
