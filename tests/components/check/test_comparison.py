import pytest

from support.runs import JOB, write_job
from tpuline.cloud.catalog.accelerators import NEED_JAX
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.check.costs import Estimates, earlier_paces
from tpuline.components.check.estimate import starvation
from tpuline.data.dataset import convert
from tpuline.job.base import now
from tpuline.job.documents.node import Progress
from tpuline.job.documents.receipt import Receipt, Rental
from tpuline.job.documents.record import Record
from tpuline.job.documents.verdict import InputCost, StepCost, Verdict
from tpuline.pipelines.plan import make_plan

STEPS = 100_000
SMALL = StepCost(flops=1e6, products=25, product_bytes=10**5, state_bytes=10**4)
LARGE = StepCost(flops=1e13, products=160, product_bytes=10**10, state_bytes=10**8)


@pytest.fixture
def draft(tmp_path):
    def make(*overrides):
        made = make_plan(write_job(tmp_path), overrides)
        made.store(local_bucket())
        return made

    return make


def verdict(work=LARGE, **fields):
    return Verdict(**{"ok": True, "tpu": "v5litepod-1", "batch_size": 16, "work": work, "hbm_bytes": 10**9} | fields)


def rows(draft, verdict, *records, manifest=None):
    paces = earlier_paces(draft.plan.job, verdict, local_bucket(), records)
    return {row.device: row for row in Estimates(draft.plan.job, manifest, verdict, STEPS, paces).rows()}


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
    found = rows(draft("train.batch_size=12"), verdict(ok=False, batch_size=12, hbm_bytes=25 * 10**9))

    assert (found["v3-8"].usd, found["v3-8"].note) == (None, "its 8 replicas do not divide the batch")
    assert (found["v5litepod-1"].usd, found["v5litepod-1"].note) == (None, "the job's type; the check refuses it")
    assert [name for name, row in found.items() if "may not fit" in row.note] == ["g2-standard-8 (L4 GPU)"]


def choice(draft, verdict):
    return Estimates(draft.plan.job, None, verdict, STEPS, {}).choice()


def pasted(tmp_path, chosen):
    """The job, with the lines in it."""
    return make_plan(write_job(tmp_path / "pasted", job=JOB + "\n".join(chosen.lines))).plan.job


def test_a_small_model_is_sent_to_a_cpu_at_the_jobs_own_tier_and_without_its_tpus_price(draft, tmp_path):
    chosen = choice(draft("tpu.spot=true", "budget={hours: 2, spot_hourly_usd: 3}"), verdict(SMALL))
    assert chosen.lines == [
        "machine: {type: n2-standard-8, zones: [us-central1-a], spot: true}",
        "budget: {hours: 2.0}",
    ]
    assert pasted(tmp_path, chosen).rented.type == "n2-standard-8"


def test_fewer_hours_call_for_a_dearer_machine_and_too_few_for_a_larger_budget(draft, tmp_path):
    ample, tight, none = (choice(draft(f"budget.hours={hours}"), verdict()) for hours in (100, 1, 0.1))
    assert (ample.meets_budget, tight.meets_budget, none.meets_budget) == (True, True, False)
    assert none.hours <= tight.hours < 1 < ample.hours
    assert ample.usd < tight.usd
    assert all(ample.usd <= row.usd for row in rows(draft(), verdict()).values() if not row.type.startswith(NEED_JAX))
    for chosen in ample, tight, none:
        job = pasted(tmp_path, chosen)
        assert job.rented.type == chosen.type
    assert job.budget.hours > none.hours


def test_a_type_that_cannot_hold_the_model_is_not_chosen(draft):
    heavy = SMALL.model_copy(update={"state_bytes": 35 * 10**9})
    assert choice(draft(), verdict(heavy, ok=False)).type not in ("n2-standard-8", "g2-standard-8", "v5litepod-1")


def test_the_jobs_own_type_is_passed_over_where_the_estimate_says_that_it_may_not_fit(draft):
    job = draft("budget.hourly_usd=0.01", "budget.hours=100")
    fitting, crowded = (verdict(estimated=True, hbm_bytes=gb * 10**9, hbm_limit=16 * 10**9) for gb in (10, 20))
    assert choice(job, fitting).type == "v5litepod-1" != choice(job, crowded).type
    assert "may not fit" in rows(job, crowded)["v5litepod-1"].note


def slow_to_read(draft, *overrides):
    """A series too long for any host's memory, whose examples take 2.4 ms of a core each."""
    job = draft("train.steps=100000", *overrides)
    manifest = convert(job.plan.job.data, local_bucket())
    manifest.examples["train"] = 10**10
    return job, manifest, verdict(SMALL, input=InputCost(serial=0, parallel=0.0024, examples_a_row=1))


def test_reading_sets_the_pace_where_it_is_slower_and_more_cores_help(draft):
    job, manifest, found = slow_to_read(draft)
    estimates = rows(job, found, manifest=manifest)
    assert estimates["v5litepod-1"].step_seconds == pytest.approx(16 * 0.0024 / 24)
    assert "reading sets the pace" in estimates["v5litepod-1"].note
    assert estimates["n2-standard-8 (CPU)"].step_seconds == pytest.approx(16 * 0.0024 / 8)


def test_the_check_warns_of_starved_chips_unless_the_data_stays_in_memory_or_more_hosts_read(draft):
    job, manifest, found = slow_to_read(draft)
    (warning,) = starvation(job.plan.job, manifest, found)
    assert "would wait for data 84% of the time" in warning.why
    manifest.examples["train"] = 1000
    assert not starvation(job.plan.job, manifest, found)

    on_a_slice = ("tpu.type=v5litepod-64", "train.batch_size=256")
    for engine, warns in ("tensorflow", True), ("jax", False):
        job, manifest, found = slow_to_read(draft, *on_a_slice, f"train.engine={engine}")
        assert bool(starvation(job.plan.job, manifest, found)) == warns
