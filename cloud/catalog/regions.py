"""Where Compute Engine has a machine type, and at what price. docs/machines.md names the sources."""

import re

MACHINE_PRICES_DATED = "2026-07-30"
ZONE = re.compile(r"[a-z]+-[a-z]+\d+-[a-z][a-z0-9]*")

# fmt: off
PRICES = {
    "n2-standard-8": {
        **dict.fromkeys(("us-central1", "us-east1", "us-west1"), (0.3885, 0.1842)), "us-east4": (0.4375, 0.1001),
        "us-west4": (0.4375, 0.2244), "europe-west4": (0.4277, 0.1555), "asia-northeast1": (0.4984, 0.1308),
    },
    "g2-standard-8": {
        **dict.fromkeys(("us-central1", "us-east1", "us-west1"), (0.8536, 0.4799)), "us-east4": (0.8508, 0.3751),
        "us-west4": (0.9614, 0.5585), "europe-west4": (0.8972, 0.4708), "asia-northeast1": (1.0962, 0.6577),
    },
    "a2-highgpu-1g": {
        **dict.fromkeys(("us-central1", "us-east1", "us-west1"), (3.6734, 1.9280)),
        "us-west4": (3.9344, 1.8168), "europe-west4": (3.7480, 1.6928), "asia-northeast1": (4.0496, 2.4297),
    },
    "a3-highgpu-1g": {
        **dict.fromkeys(("us-central1", "us-west1"), (11.06, 6.33)), "us-east4": (11.07, 4.54),
        "us-west4": (12.46, 4.66), "europe-west4": (14.07, 5.51), "asia-northeast1": (15.83, 3.24),
    },
    "a3-highgpu-8g": {
        **dict.fromkeys(("us-central1", "us-west1"), (88.49, 50.61)), "us-east4": (88.56, 36.32),
        "us-west4": (99.65, 37.28), "europe-west4": (112.54, 44.12), "asia-northeast1": (126.64, 25.91),
    },
}
"""Dollars an hour for the whole machine, on demand and as spot."""

_H100_LETTERS = {
    "us-central1": "abc", "us-east4": "abc", "us-east5": "a", "us-west1": "ab", "us-west4": "a",
    "europe-west1": "bc", "europe-west4": "bc", "asia-northeast1": "b", "asia-southeast1": "bc",
}
ZONE_LETTERS = {
    "g2-standard-8": {
        "us-central1": "abc", "us-east1": "bcd", "us-east4": "ac", "us-west1": "abc", "us-west4": "ac",
        "europe-west1": "bc", "europe-west4": "abc", "asia-northeast1": "abc", "asia-southeast1": "abc",
    },
    "a2-highgpu-1g": {
        "us-central1": "abcf", "us-east1": "b", "us-west1": "b", "us-west3": "b", "us-west4": "b", "europe-west4": "ab",
        "me-west1": "ac", "asia-northeast1": "ac", "asia-northeast3": "ab", "asia-southeast1": "abc",
    },
    "a3-highgpu-1g": _H100_LETTERS,
    "a3-highgpu-8g": _H100_LETTERS,
}
"""Of any other type or region, nothing is known."""
# fmt: on


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def known_zones(machine_type: str, region: str) -> list[str]:
    return [f"{region}-{letter}" for letter in ZONE_LETTERS.get(machine_type, {}).get(region, "")]


def machine_price(machine_type: str, zone: str, spot: bool) -> float | None:
    """Spot can change daily, so it is counted at the highest share of the price on demand that any region had."""
    prices = PRICES.get(machine_type, {})
    if region_of(zone) not in prices:
        return None
    return prices[region_of(zone)][0] * (max(lower / full for full, lower in prices.values()) if spot else 1)
