"""The server, on versions that the release stored with no checksums."""

import pytest

from support.server import assert_all_agree, serving
from tpuline.cloud.storage.opening import local_bucket


@pytest.mark.slow
def test_the_releases_models_are_served(stored):
    for name, source in {"table": "rows.csv", "series": "days.csv", "images": "pictures", "text": "text.txt"}.items():
        assert_all_agree(local_bucket(), name, f"jobs/{source}", stored)
    with serving(local_bucket(), "script") as client:
        assert client.versions() == {1: "AVAILABLE"}
