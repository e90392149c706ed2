import pytest

from tpuline.cloud.catalog.accelerators import GENERATIONS, accelerator
from tpuline.cloud.catalog.regions import PRICES

V5E = next(each for each in GENERATIONS if each.name == "v5e")


@pytest.mark.parametrize(
    ("name", "shape"),
    [("v3-8", (4, 8, 1)), ("v4-16", (8, 8, 2)), ("v5litepod-8", (8, 8, 1)), ("v6e-16", (16, 16, 4))],
)
def test_a_name_counts_cores_or_chips(name, shape):
    found = accelerator(name)
    assert (found.chips, found.replicas, found.hosts) == shape


@pytest.mark.parametrize(
    ("name", "topology", "devices"),
    [
        ("v5litepod-1", (1, 1), 1),
        ("v5litepod-8", (2, 4), 8),
        ("v6e-32", (4, 8), 32),
        ("v4-8", (2, 2, 1), 4),
        ("v5p-64", (2, 4, 4), 32),
        ("tpu7x-8", (2, 2, 1), 8),
        ("tpu7x-16", (2, 2, 2), 16),
    ],
)
def test_a_slice_has_googles_topology(name, topology, devices):
    assert (accelerator(name).topology, accelerator(name).replicas) == (topology, devices)


def test_a_slice_costs_its_chips_at_the_price_of_its_tier():
    prices = [accelerator("v5litepod-8").hourly("us-west4-a", *tier) for tier in ([False], [True], [False, True])]
    assert prices == pytest.approx([8 * V5E.usd, 8 * V5E.spot_usd, 8 * V5E.flex_usd])


def test_a_dearer_region_raises_the_spot_price_in_proportion():
    usd, chip = V5E.regional_usd["europe-west4"], accelerator("v5litepod-1")
    assert chip.hourly("europe-west4-b", spot=False) == usd
    assert chip.hourly("europe-west4-b", spot=True) == pytest.approx(usd * V5E.spot_usd / V5E.usd)


def test_spot_with_no_known_price_counts_as_on_demand():
    assert accelerator("v4-8").hourly("us-central2-b", spot=True) == accelerator("v4-8").hourly("us-central2-b", False)


@pytest.mark.parametrize("name", PRICES)
def test_a_machine_has_its_regions_price_and_as_spot_the_highest_share_of_any_region(name):
    share = max(spot_usd / usd for usd, spot_usd in PRICES[name].values())
    for region, (usd, _) in PRICES[name].items():
        prices = [accelerator(name).hourly(f"{region}-a", spot) for spot in (False, True)]
        assert prices == pytest.approx([usd, usd * share])
    assert accelerator(name).hourly("mars-north1-a", spot=False) is None
