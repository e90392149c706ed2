import pytest

from tpuline.cloud.catalog.accelerators import ACCELERATORS
from tpuline.cloud.catalog.renting import check_tpu
from tpuline.job.errors import BadInput
from tpuline.job.tpu import Machine, Tpu


def test_each_type_can_be_asked_for_in_each_of_its_zones():
    for name, kind in ACCELERATORS.items():
        if kind.rentable:
            check_tpu(Tpu(type=name, zones=list(kind.zones)))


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
