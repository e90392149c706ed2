import pytest

from support.runs import write_job
from tpuline.cloud.bucket import local_bucket
from tpuline.components.check.comparison import cloud_rows, earlier_paces
from tpuline.job.base import now
from tpuline.job.node import Progress
from tpuline.job.receipt import Receipt, Rental
from tpuline.job.record import Record
from tpuline.job.verdict import Verdict, Work
from tpuline.pipelines.plan import make_plan

STEPS = 100_000
SMALL = Work(flops=1e6, products=25, product_bytes=10**5, state_bytes=10**4)
LARGE = Work(flops=1e13, products=160, product_bytes=10**10, state_bytes=10**8)


@pytest.fixture
def draft(tmp_path):
    def make(*overrides):
        made = make_plan(write_job(tmp_path), overrides)
        made.store(local_bucket())
        return made

    return make


def verdict(work=LARGE, **fields):
    return Verdict(**{"ok": True, "tpu": "v5litepod-1", "batch_size": 16, "work": work, "hbm_bytes": 10**9} | fields)


def rows(draft, verdict, *records):
    paces = earlier_paces(draft.plan.job, verdict, local_bucket(), records)
    return {row.device: row for row in cloud_rows(draft.plan.job, verdict, STEPS, paces)}


def earlier(draft, verdict, device="TPU", run="first", seconds=50):
    progress = Progress(device=device, first_step=100, step=600, train_seconds=seconds)
    rental = Rental(node="n", zone="z", type="v5litepod-1", spot=True, requested=now(), progress=progress)
    rental.billed_until = seconds + 400
    return Record(run=run, name="days", plan=draft.digest, verdict=verdict, receipt=Receipt(nodes=[rental]))


def test_a_small_model_is_cheapest_on_a_cpu_and_a_large_one_is_not(draft):
    for work, wins in ((SMALL, True), (LARGE, False)):
        found = rows(draft(), verdict(work)).values()
        assert ("CPU" in min(found, key=lambda row: row.usd).device) == wins
        assert {row.source for row in found} == {"estimate"}
        assert all(row.spot_usd <= row.usd for row in found)


def test_the_jobs_own_price_is_used_and_start_up_is_billed(draft):
    row = rows(draft("budget.hourly_usd=36"), verdict())["v5litepod-1"]
    assert row.seconds == pytest.approx(STEPS * row.step_seconds)
    assert row.usd == pytest.approx((row.seconds + 180) / 100)


def test_the_newest_real_run_replaces_its_types_estimate(draft):
    job = draft()
    found = rows(job, verdict(), earlier(job, verdict(), run="newer", seconds=25), earlier(job, verdict()))

    row = found["v5litepod-1"]
    assert (row.source, row.step_seconds) == ("earlier run", 0.05)
    assert "run newer" in row.note
    assert row.usd == pytest.approx((STEPS * 0.05 + 400) / 3600 * 1.20)
    assert found["v6e-1"].source == "estimate"


def test_a_stand_in_node_or_another_step_replaces_nothing(draft):
    job = draft()
    others = [
        earlier(job, verdict(), device="CPU"),
        earlier(job, verdict(SMALL)),
        earlier(job, verdict(batch_size=32)),
        earlier(draft("train.precision=bfloat16"), verdict()),
    ]
    assert rows(job, verdict(), *others)["v5litepod-1"].source == "estimate"


def test_what_cannot_run_the_job_says_why(draft):
    found = rows(draft("train.batch_size=12"), verdict(ok=False, batch_size=12, hbm_bytes=20 * 10**9))

    assert (found["v3-8"].usd, found["v3-8"].note) == (None, "its 8 replicas do not divide the batch")
    assert (found["v5litepod-1"].usd, found["v5litepod-1"].note) == (None, "the job's type; the check refuses it")
    assert [name for name, row in found.items() if "may not fit" in row.note] == [
        "n2-standard-4 (CPU)",
        "n1-standard-4 (T4 GPU)",
    ]
