from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from tpuline.components.billing import allowance
from tpuline.components.train.decisions import Rent, next_move
from tpuline.job.documents.receipt import Rental
from tpuline.job.tpu import Budget, Tpu

ZONES = ["us-west4-a", "us-central1-a", "europe-west4-b"]


def rental(now=0, zone=ZONES[0], spot=True, **fields):
    return Rental(node="n", zone=zone, type="t", spot=spot, requested=datetime.fromtimestamp(now, UTC), **fields)


@given(
    st.floats(0.001, 1000),
    st.floats(0.001, 1000),
    st.floats(0.1, 500),
    st.lists(st.tuples(st.floats(0, 7200), st.floats(0.1, 500)), max_size=5),
)
def test_an_allowance_never_passes_either_limit(hours, usd, hourly, spent):
    rentals = [rental(billed_until=seconds, hourly_usd=price) for seconds, price in spent]
    if allowed := allowance(Budget(hours=hours, usd=usd), rentals, hourly):
        bills = [*spent, (allowed.seconds, hourly)]
        assert sum(seconds for seconds, _ in bills) < hours * 3600
        assert sum(seconds * price for seconds, price in bills) < usd * 3600
        assert 0 < allowed.notice < allowed.seconds


@given(
    st.builds(
        Tpu,
        zones=st.lists(st.sampled_from(ZONES), unique=True, min_size=1),
        spot=st.booleans(),
        fall_back=st.booleans(),
        queued=st.booleans(),
        wait_minutes=st.none() | st.floats(0, 10),
    ),
    st.lists(st.sampled_from(["stockout", "quota", "refused", "preempted", "hung", "lost"]), min_size=1),
)
def test_without_progress_a_run_gives_up_having_rented_only_what_the_job_allows(tpu, endings):
    tried, now = [], 0.0
    while isinstance(move := next_move(tpu, tried, now), Rent):
        assert move.zone in tpu.zones
        assert move.spot == tpu.spot or (tpu.spot and tpu.fall_back)
        assert len(tried) < 500
        tried.append(rental(now + move.delay, move.zone, move.spot, outcome=endings[len(tried) % len(endings)]))
        now += move.delay + 60
    assert tried
