from tpuline.components.check.disk import disk_for, disk_problems
from tpuline.job.tpu import Tpu

BILLION = 10**9


def places(tpu, disk):
    return [problem.where for problem in disk_problems(tpu, disk)]


def test_adapters_on_eight_billion_weights_fit_any_disk():
    disk = disk_for(8 * BILLION, 7_000_000, BILLION, 2, hosts=1)
    assert (disk.node_gb, disk.step_gb, places(Tpu(type="v6e-4"), disk)) == (37, 56, [])


def test_all_of_them_need_more_hosts_or_a_disk_that_can_grow():
    alone, shared = (disk_for(8 * BILLION, 8 * BILLION, 8 * BILLION, 2, hosts) for hosts in (1, 4))
    assert (alone.node_gb, shared.node_gb) == (164, 68)
    assert places(Tpu(type="v6e-8"), alone) == places(Tpu(type="v6e-8", api="compute", disk_gb=150), alone) != []
    assert places(Tpu(type="v6e-8", api="compute"), alone) == places(Tpu(type="v6e-16"), shared) == []


def test_an_export_that_no_step_could_hold_is_refused():
    disk = disk_for(14 * BILLION, 14 * BILLION, 14 * BILLION, 2, hosts=16)
    assert "the steps' disk" in places(Tpu(type="v6e-64"), disk)
