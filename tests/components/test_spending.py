from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import tpuline, tpuline_json
from support.history import rental
from tpuline.cloud.storage.opening import local_bucket
from tpuline.components.spending import run_costs
from tpuline.job import layout
from tpuline.job.base import now
from tpuline.job.documents.receipt import Receipt
from tpuline.job.documents.record import Record

NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


def record(run, name, *rentals):
    return Record(run=run, name=name, plan="plan", status="failed", ended=now(), receipt=Receipt(nodes=rentals))


@pytest.mark.slow
def test_cost_sums_by_job_and_month_and_a_prune_changes_no_sum():
    bucket = local_bucket()
    for each in (
        record("a", "sales", rental(NEW_YEAR - 3600, 3, 2.0)),
        record("b", "sales", rental(NEW_YEAR + 86_400, 1, 1.5), rental(NEW_YEAR + 90_000, 1, 0.5)),
        record("c", "churn", rental(NEW_YEAR + 86_400, 0.5, 8.0)),
        record("d", "rented nothing"),
    ):
        bucket.save(layout.record(each.run), each)
    january = {
        "month": "2025-01",
        "usd": 10,
        "jobs": {"churn": {"usd": 4, "hours": 0.5, "runs": 1}, "sales": {"usd": 6, "hours": 4, "runs": 2}},
    }
    assert tpuline_json("cost", "--month", "2025-01") == january
    assert len(tpuline_json("prune", "--keep", 0, "--yes")["deleted"]) == 4
    assert tpuline_json("cost", "--month", "2025-01") == january
    assert "About $2.00 for nodes in 2024-12" in tpuline("cost", "--month", "2024-12").stdout
    assert "as in --month" in tpuline("cost", "--month", "2025-13", status=2).stderr


def test_a_node_that_nobody_saw_go_bills_until_a_minute_past_its_deadline():
    killed = record("a", "sales", rental(NEW_YEAR, 1, released=None, deadline=NEW_YEAR + 3600 + 240))
    assert run_costs(killed, NEW_YEAR + 3700)["2025-01"].hours == pytest.approx(3700 / 3600)
    assert run_costs(killed, NEW_YEAR + 86_400)["2025-01"].hours == pytest.approx(3900 / 3600)


@given(st.floats(NEW_YEAR, 2 * NEW_YEAR), st.floats(0.01, 365 * 24))
def test_a_rentals_months_add_up_to_its_bill(start, hours):
    costs = run_costs(record("a", "sales", rental(start, hours, 3.0)), start)
    assert sum(cost.usd for cost in costs.values()) == pytest.approx(3 * hours)
    assert all(cost.hours <= 31 * 24 for cost in costs.values())
