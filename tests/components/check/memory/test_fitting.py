"""The search's own decisions, on a step whose memory is a plain sum."""

import pytest

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.components.check.memory.compilation import Compilation
from tpuline.components.check.memory.fitting import Fitting, Setup

GIB = 2**30


class Sums:
    """Both the step and its compiler."""

    accumulates = True

    def __init__(self, state_gib, row_gib, engine, estimated):
        self.state, self.row, self.engine, self.estimated = state_gib * GIB, row_gib * GIB, engine, estimated
        self.asked = []

    def program(self, setup):
        return setup

    def weight_bytes(self, setup):
        return self.state // (setup.tpu.replicas if setup.shard else 1)

    def batch_bytes(self, setup):
        return 0

    def compile(self, setup, tpu):
        self.asked.append(setup)
        rest = setup.rows / setup.accumulate * self.row / (4 if setup.remat else 1)
        return Compilation(tpu.usable_bytes, round(self.weight_bytes(setup) + rest), estimated=self.estimated)


def fitting(state_gib, row_gib, engine="jax", estimated=False):
    return Fitting(sums := Sums(state_gib, row_gib, engine, estimated), sums)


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
    found = fitting(12, row_gib).settings(setup())
    assert (found and found.changes_from(setup())) == changes


def test_a_state_that_no_device_holds_is_sharded_without_asking_the_compiler():
    heavy = fitting(96, 0.01)
    assert heavy.automatic(setup()).shard
    assert not heavy.compiler.asked


@pytest.mark.parametrize(
    ("row_gib", "estimated", "shard"), [(0.1, False, False), (0.1, True, True), (0.05, True, False)]
)
def test_an_estimate_errs_towards_sharding(row_gib, estimated, shard):
    assert fitting(12, row_gib, estimated=estimated).automatic(setup()).shard == shard


def test_a_gpu_is_offered_only_gpus_that_are_sold_on_demand():
    assert fitting(30, 0.01).types(setup("g2-standard-8"), may_shard=False) == ["a2-highgpu-1g", "a3-highgpu-8g"]


def test_tensorflow_is_offered_only_what_it_can_do():
    heavy = fitting(20, 0.01, "tensorflow")
    assert heavy.settings(setup()) is None
    assert heavy.types(setup(), may_shard=False) == ["v4-8", "v5p-8"]
    assert fitting(4, 1, "tensorflow").settings(setup()).changes_from(setup()) == ["train.accumulate: 4"]


@pytest.mark.parametrize(("may_shard", "types"), [(True, ["v5litepod-8", "v6e-4"]), (False, ["v5p-8", "v5p-16"])])
def test_the_cheapest_types_that_fit_are_named(may_shard, types):
    assert fitting(94, 0.01).types(setup("v5litepod-4", shard=may_shard), may_shard) == types
