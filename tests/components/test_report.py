import pytest

from tpuline.cloud.clock import moment
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.report.page import render_report
from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.documents.record import Record


@pytest.mark.parametrize("spot", [False, True])
def test_the_cost_of_a_spot_node_is_called_a_ceiling(spot):
    rental = Rental(node="n", zone="us-east5-a", type="v6e-1", spot=spot, requested=moment(0), released=moment(60))
    record = Record(run="r", name="job", plan="p", receipt=Receipt(nodes=[rental]))
    assert ("is an upper bound" in render_report(local_bucket(), record)) == spot
