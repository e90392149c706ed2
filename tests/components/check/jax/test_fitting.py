"""The search's own decisions, on a step whose memory is a plain sum."""

import pytest

from tpuline.cloud.accelerators import accelerator
from tpuline.components.check.compiler import Compilation
from tpuline.components.check.jax.fitting import Fitting, Setup

GIB = 2**30


def fitting(state_gib, row_gib, asked):
    def state(setup):
        return state_gib * GIB // (setup.tpu.replicas if setup.shard else 1)

    def compile_it(setup):
        asked.append(setup)
        rows = setup.batch / setup.tpu.replicas / setup.accumulate
        return Compilation(setup.tpu.hbm_bytes, round(state(setup) + rows * row_gib * GIB / (4 if setup.remat else 1)))

    return Fitting(state, compile_it)


def setup(tpu="v5litepod-8", batch=256, shard=False):
    return Setup(accelerator(tpu), batch, shard, remat=False, accumulate=1)


@pytest.mark.parametrize(
    ("row_gib", "changes"),
    [
        (0.25, ["train.shard: auto"]),
        (1, ["train.shard: auto", "train.remat: true"]),
        (4, ["train.shard: auto", "train.remat: true", "train.accumulate: 4"]),
        (40, ["train.shard: auto", "train.remat: true", "train.accumulate: 32"]),
        (80, None),
    ],
)
def test_the_least_costly_settings_that_fit_are_found(row_gib, changes):
    found = fitting(12, row_gib, []).settings(setup())
    assert (found and found.changes_from(setup())) == changes


def test_a_state_that_no_device_holds_is_sharded_without_asking_the_compiler():
    asked = []
    assert fitting(96, 0.01, asked).automatic(setup()).shard
    assert not asked


@pytest.mark.parametrize(("may_shard", "types"), [(True, ["v5litepod-8", "v6e-4"]), (False, ["tpu7x-8"])])
def test_the_cheapest_types_that_fit_are_named(may_shard, types):
    assert fitting(95, 0.01, []).types(setup("v5litepod-4", shard=may_shard), may_shard) == types
