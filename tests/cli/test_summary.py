from support.stack import open_cloud
from tpuline import Client
from tpuline.cli.summary import print_summary
from tpuline.client.runs.summary import summarise
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.report.page import render_report
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.documents.record import Record, Submission
from tpuline.job.documents.verdict import Verdict
from tpuline.job.problem import Problem


def test_a_failed_cloud_run_names_refused_zones_and_commands_that_reach_its_stack(capsys, tmp_path, monkeypatch):
    refused = Rental(node="n", zone="us-west4-a", type="v5litepod-1", spot=True, requested=now(), outcome="stockout")
    record = Record(run="r", name="job", plan="p", submission=Submission(on="vertex", handle="h"))
    record.receipt = Receipt(nodes=[refused], attempts=1)
    record.fail("train", "It broke.")
    monkeypatch.chdir(tmp_path)
    with open_cloud(tmp_path) as cloud:
        client = Client(cloud.outputs.rename("my stack.json"))
        client.bucket.save(layout.record("r"), record)
        print_summary(client, summarise(client.bucket, record), False)
    shown = capsys.readouterr().out
    assert "us-west4-a (stockout)" in shown
    assert "tpuline logs r --stack 'my stack.json'" in shown
    assert "tpuline run --resume r --on vertex --stack 'my stack.json'" in shown


def test_the_summary_and_the_report_gather_the_warnings_of_every_step():
    bucket, verdict = local_bucket(), Verdict(ok=True, warnings=[Problem(where="dense", why="Slow.", fix="Widen it.")])
    record = Record(run="r", name="job", plan="p", verdict=verdict, receipt=Receipt(warnings=["Passed over."]))
    bucket.save(layout.record("r"), record)
    run = Run(bucket, "r", "e", "p")
    run.warn("A <b> column.")
    run.warn("A <b> column.", "A twin.")
    expected = ["A <b> column.", "A twin.", "dense: Slow. Widen it.", "Passed over."]
    assert summarise(bucket, run.record())["warnings"] == expected
    assert "<li>A &lt;b&gt; column.</li><li>A twin.</li><li>dense" in render_report(bucket, run.record())
