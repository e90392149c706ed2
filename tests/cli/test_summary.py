from tpuline.cli.summary import print_summary
from tpuline.cloud.bucket import local_bucket
from tpuline.job.base import now
from tpuline.job.receipt import Receipt, Rental
from tpuline.job.record import Record, Submission


def test_a_failed_cloud_run_names_refused_zones_and_commands_that_reach_its_stack(capsys):
    refused = Rental(node="n", zone="us-west4-a", type="v5litepod-1", spot=True, requested=now(), outcome="stockout")
    record = Record(run="r", name="job", plan="p", submission=Submission(on="vertex", handle="h"))
    record.receipt = Receipt(nodes=[refused], attempts=1)
    record.fail("train", "It broke.")
    print_summary(local_bucket(), record, False, "my stack.json")
    shown = capsys.readouterr().out
    assert "us-west4-a (stockout)" in shown
    assert "tpuline logs r --stack 'my stack.json'" in shown
    assert "tpuline run --resume r --on vertex --stack 'my stack.json'" in shown
