"""Compute Engine's regions: their zones, and how dear their machines are."""

# fmt: off
REGIONS = (
    "us-central1", "us-east1", "us-east4", "us-east5", "us-south1", "us-west1", "us-west2", "us-west3", "us-west4",
    "northamerica-northeast1", "northamerica-northeast2", "northamerica-south1", "southamerica-east1",
    "southamerica-west1", "europe-central2", "europe-north1", "europe-north2", "europe-southwest1", "europe-west1",
    "europe-west2", "europe-west3", "europe-west4", "europe-west6", "europe-west8", "europe-west9", "europe-west10",
    "europe-west12", "asia-east1", "asia-east2", "asia-northeast1", "asia-northeast2", "asia-northeast3",
    "asia-south1", "asia-south2", "asia-southeast1", "asia-southeast2", "australia-southeast1",
    "australia-southeast2", "me-central1", "me-central2", "me-west1", "africa-south1",
)
MARKUPS = {
    "us-central1": 1.0, "us-east1": 1.0, "us-west1": 1.0, "us-east4": 1.13, "us-east5": 1.13, "us-west4": 1.13,
    "us-west3": 1.21, "europe-north1": 1.11, "europe-west1": 1.11, "europe-west4": 1.11, "me-west1": 1.11,
    "asia-southeast1": 1.24, "asia-northeast1": 1.29, "asia-northeast3": 1.29,
}
"""On the prices of us-central1."""
# fmt: on
HIGHEST_MARKUP = 1.6
"""For the other regions, so that a budget errs on the safe side."""
LETTERS = {"us-central1": "abcf", "us-east1": "bcd", "europe-west1": "bcd"}

COMPUTE_ZONES = tuple(f"{region}-{letter}" for region in REGIONS for letter in LETTERS.get(region, "abc"))


def markup(region: str) -> float:
    return MARKUPS.get(region, HIGHEST_MARKUP)
