import pytest

from tpuline.cloud.accelerators import accelerator, check_tpu
from tpuline.job.errors import BadInput
from tpuline.job.tpu import Tpu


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
    ],
)
def test_what_cannot_be_rented_is_refused_with_the_fix(tpu, fix):
    with pytest.raises(BadInput, match=fix):
        check_tpu(tpu)
