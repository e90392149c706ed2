import pytest

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.components.check.memory.xla.devices import topology_of
from tpuline.components.check.memory.xla.measure import objection

GIB = 2**30


@pytest.mark.parametrize(
    ("error", "gib"),
    [
        (
            "RESOURCE_EXHAUSTED: The total memory required for HLO temporaries (20.50G) exceeds available HBM (15.75G)",
            20.5,
        ),
        ("RESOURCE_EXHAUSTED: Allocation (size=34359738368) would exceed memory (size=17179869184) :: space=hbm", 32),
        ("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 16.00G of 12.00G hbm.", 20),
        ("RESOURCE_EXHAUSTED: Attempting to reserve 2.50G at the bottom of memory.\nThere are 512.00M free, 0B", 18),
    ],
)
def test_a_lack_of_memory_is_read_in_each_of_its_wordings(error, gib):
    found = objection(RuntimeError(error), 16 * GIB)
    assert (found.too_large, found.needed) == (True, gib * GIB)


@pytest.mark.parametrize("error", ["INTERNAL: RET_CHECK failure", "RESOURCE_EXHAUSTED: in words that are new"])
def test_any_other_error_is_no_verdict(error):
    with pytest.raises(RuntimeError, match=error):
        objection(RuntimeError(error), 16 * GIB)


@pytest.mark.parametrize(
    ("tpu", "name", "options"),
    [
        ("v5litepod-8", "v5e:2x4", {"chips_per_host_bounds": (2, 4, 1)}),
        ("v6e-16", "v6e:4x4", {}),
        ("v5p-16", "v5p:2x2x2", {"chip_config_name": "megacore"}),
    ],
)
def test_a_slice_is_described_by_its_chips_and_hosts(tpu, name, options):
    assert topology_of(accelerator(tpu)) == (name, options)
