import threading
from datetime import UTC, datetime

import pytest

from support import tpuline_json
from support.history import History, rental
from support.runs import write_job
from support.storage import serve_storage
from tpuline.client.upkeep.prune import prune
from tpuline.cloud.storage.bucket import in_parallel
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.components import index
from tpuline.components.monthly import HOLD_SECONDS, admit
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.receipt import Receipt
from tpuline.job.errors import TpulineError
from tpuline.pipelines.submit import reopen

APRIL = datetime(2025, 4, 1, tzinfo=UTC).timestamp()
MARCH = APRIL - 10 * 86_400


@pytest.fixture
def history(home, tmp_path):
    return History(FolderBucket(home), tmp_path / "job")


def start(history, usd, *overrides, monthly=100):
    return history.start(1, f"budget={{usd: {usd}, hours: 1000, hourly_usd: 1, monthly_usd: {monthly}}}", *overrides)


def end(run, *rentals):
    run.note(status="failed", ended=now(), receipt=Receipt(nodes=rentals))


def admitted(run, when):
    try:
        admit(run, when)
    except TpulineError:
        return False
    return True


def test_a_run_must_fit_beside_what_its_job_spent_this_month_even_once_that_is_pruned(history):
    end(start(history, 100), rental(MARCH - 80 * 3600, 70))
    end(start(history, 100, "name=other"), rental(MARCH - 80 * 3600, 70))
    prune(history.bucket, keep=0)
    with pytest.raises(TpulineError, match=r"\$70.00 is spent in 2025-03, and this one may spend \$31.00.*\$30.00"):
        admit(start(history, 31), MARCH)
    assert admitted(start(history, 30), MARCH)
    assert admitted(start(history, 100), APRIL)


@pytest.mark.parametrize("remote", [False, True])
def test_of_runs_that_race_for_the_last_dollars_one_passes(home, tmp_path, remote, monkeypatch):
    together, seen, read_records = threading.Barrier(3), set(), index.read_records

    def read_together(*arguments):
        """Each has read the bucket before any has written."""
        records = read_records(*arguments)
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait(60)
        return records

    monkeypatch.setattr(index, "read_records", read_together)
    with serve_storage():
        history, passed = History(open_bucket("gs://results" if remote else str(home)), tmp_path / "job"), []
        in_parallel(lambda run: passed.append(admitted(run, MARCH)), [start(history, 60) for _ in range(3)])
    assert sorted(passed) == [False, False, True]


def test_a_run_holds_its_money_while_it_lives_and_a_killed_one_not_for_ever(history):
    first, later = start(history, 60), MARCH + 5 * 3600
    admit(first, MARCH)
    first.note(receipt=Receipt(nodes=[rental(MARCH, 5, released=None, execution=first.execution)]))
    with pytest.raises(TpulineError, match=rf"run {first.id} may still spend \$55.00"):
        admit(start(history, 60), later)
    assert admitted(start(history, 60), later + HOLD_SECONDS)
    # It was only asleep, and its dollars have gone to the other.
    assert not admitted(first, later + HOLD_SECONDS + 1)


def test_a_run_with_no_monthly_budget_of_its_own_counts_too(history):
    unlimited = start(history, 60, monthly="null")
    unlimited.note(receipt=Receipt(nodes=[rental(MARCH, 1, released=None, execution=unlimited.execution)]))
    assert not admitted(start(history, 60), MARCH + 3600)


def test_money_is_free_again_once_training_ends(history):
    first = start(history, 90)
    admit(first, MARCH)
    first.note(receipt=Receipt(nodes=[rental(MARCH, 0.01, outcome="finished", execution=first.execution)]))
    assert admitted(start(history, 90), MARCH + 60)


def test_a_resumed_run_needs_only_what_is_left_of_its_own_budget(history):
    run = start(history, 100)
    end(run, rental(MARCH - 80 * 3600, 70))
    reopen(history.bucket, run.id, run.plan_digest)
    run.execution = "second"
    run.note(execution=run.execution)
    assert admitted(run, MARCH)
    assert not admitted(start(history, 1), MARCH)


def test_a_run_that_spans_two_months_counts_in_the_second_with_what_falls_there(history):
    first = start(history, 60)
    first.note(receipt=Receipt(nodes=[rental(APRIL - 20 * 3600, 30, released=None, execution=first.execution)]))
    assert not admitted(start(history, 61), APRIL + 10 * 3600)
    assert admitted(start(history, 60), APRIL + 10 * 3600)


@pytest.mark.parametrize(("fall_back", "fits"), [("false", True), ("true", False)])
def test_the_hours_are_priced_at_the_dearest_tier_that_a_run_may_rent(history, fall_back, fits):
    prices = "budget={usd: 500, hours: 10, hourly_usd: 20, spot_hourly_usd: 5, monthly_usd: 100}"
    assert admitted(history.start(1, prices, f"tpu={{spot: true, fall_back: {fall_back}}}"), MARCH) == fits


@pytest.mark.slow
def test_a_refused_run_rents_nothing_and_goes_on_once_the_budget_is_raised(tmp_path, home):
    job = write_job(
        tmp_path / "job", job={"name": "test", "script": {"run": "true"}, "budget": {"usd": 5, "monthly_usd": 4}}
    )
    refused = tpuline_json("run", job, status=1)
    assert (refused["failed_step"], refused["nodes"]) == ("check", [])
    assert not (home / layout.NODES).exists()
    assert tpuline_json("run", "--resume", refused["run"], "--set", "budget.monthly_usd=6")["status"] == "succeeded"
    assert tpuline_json("cost")["jobs"]["test"]["runs"] == 1
