import pytest

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.catalog.renting import check_tpu
from tpuline.job.errors import BadInput
from tpuline.job.tpu import Machine, Tpu


@pytest.mark.parametrize(
    ("name", "shape"),
    [("v3-8", (4, 8, 1)), ("v4-16", (8, 8, 2)), ("v5litepod-8", (8, 8, 1)), ("v6e-16", (16, 16, 4))],
)
def test_a_name_counts_cores_or_chips(name, shape):
    found = accelerator(name)
    assert (found.chips, found.replicas, found.hosts) == shape


def test_prices_go_by_slice_region_and_tier():
    assert accelerator("v5litepod-8").hourly("us-west4-a", spot=False) * 24 == pytest.approx(230.4)
    assert accelerator("v5litepod-1").hourly("europe-west4-b", spot=False) == 1.56
    assert accelerator("v5litepod-1").hourly("us-west4-a", spot=True) == pytest.approx(0.61)
    assert accelerator("v4-8").hourly("us-central2-b", spot=True) == pytest.approx(4 * 3.22)


@pytest.mark.parametrize(
    ("tpu", "fix"),
    [
        (Tpu(type="v5e-8"), "v5litepod-8"),
        (Tpu(type="v3-8", zones=["us-west4-a"]), "europe-west4-a"),
        (Tpu(type="v4-16", node="mine", after="stop"), "delete or keep"),
        (Tpu(node="mine", after="stop", spot=True), "on demand"),
        (Tpu(node="mine", after="stop", preemptible=True), "on demand"),
    ],
)
def test_what_cannot_be_rented_is_refused_with_the_fix(tpu, fix):
    with pytest.raises(BadInput, match=fix):
        check_tpu(tpu)


@pytest.mark.parametrize(
    ("name", "zone", "usd"),
    [
        ("v5litepod-1", "us-south1-a", 1.416),
        ("v5p-8", "europe-west4-b", 17.01),
        ("v6e-1", "asia-northeast1-b", 3.24),
        ("v6e-1", "us-south1-ai1b", 2.70),
    ],
)
def test_a_zone_is_offered_at_its_regions_price(name, zone, usd):
    check_tpu(Tpu(type=name, zones=[zone]))
    assert accelerator(name).hourly(zone, spot=False) == pytest.approx(usd)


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


@pytest.mark.parametrize(
    ("section", "fix"),
    [
        (Tpu(type="tpu7x-16"), "2 hosts.*managed instance group.*Choose tpu7x-8"),
        (Tpu(type="tpu7x-8", api="tpu"), "the TPU API has no tpu7x-8"),
        (Tpu(type="v5litepod-4", api="compute"), "v5p-8, v6e-1, v6e-4, v6e-8, tpu7x-8"),
        (Tpu(type="v6e-16", api="compute"), "only TPUs of one host"),
        (Tpu(type="tpu7x-8", preemptible=True), "Use `spot: true`"),
        (Tpu(type="tpu7x-8", queued=True), "use `flex: true`"),
        (Tpu(type="tpu7x-8", node="mine"), "each run rents its own"),
        (Tpu(type="v4-8", flex=True), "from v5e on"),
        (Tpu(flex=True, zones=["us-central1-a"]), "no Flex-start.*us-west4-a"),
        (Tpu(disk_gb=500), "set tpu.api to compute"),
        (Tpu(type="n2-standard-8"), "machine: {type: n2-standard-8}"),
        (Machine(type="ct6e-standard-4t").rented(), "tpu: {type: v6e-4}"),
        (Machine(type="n2-standrd-8").rented(), "machine.type: .*Did you mean 'n2-standard-8'"),
        (Machine(type="n2-standard-8", zones=["us-east1"]).rented(), "machine.zones: .*such as us-central1-a"),
        (Machine(type="g2-standard-8", zones=["us-east1-a"]).rented(), "machine.zones: .*such as us-east1-b"),
        (Machine(type="n2-standard-8", flex=True).rented(), "machine.flex: .*Use `spot`"),
        (Machine(type="a3-highgpu-1g").rented(), "Set `spot` or `flex`"),
    ],
)
def test_what_a_provider_cannot_rent_is_refused_with_the_fix(section, fix):
    with pytest.raises(BadInput, match=fix):
        check_tpu(section)


@pytest.mark.parametrize(
    ("name", "zone", "usd", "spot_usd"),
    [
        ("n2-standard-8", "us-east4-a", 0.4375, 0.2244),
        ("g2-standard-8", "europe-west4-a", 0.8972, 0.5383),
        ("a2-highgpu-1g", "asia-northeast1-a", 4.0496, 2.4297),
        ("a3-highgpu-8g", "us-west1-a", 88.49, 50.61),
    ],
)
def test_a_machine_has_its_regions_price_and_as_spot_the_highest_share_of_any_region(name, zone, usd, spot_usd):
    prices = [accelerator(name).hourly(zone, spot) for spot in (False, True)]
    assert prices == pytest.approx([usd, spot_usd], rel=1e-3)
