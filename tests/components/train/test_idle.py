"""Idle nodes on the simulated cloud: who gets one, and who pays for it."""

import pytest

from support.simulation import Cloud, Pipeline, Weather
from tpuline.components.spending import run_costs

IDLE = {"spot": True, "idle_minutes": 10}
ON_COMPUTE = {"type": "v6e-1", "api": "compute", "zones": ["us-east5-a"]}


def ran(cloud, name, tpu=None, **budget):
    (run := Pipeline(cloud, name, IDLE | (tpu or {}), budget)).execute()
    return run


def rentals(run):
    return [(rental.outcome, rental.reused) for rental in run.record.receipt.nodes]


@pytest.mark.parametrize("fate", [None, (100, "crash")])
def test_a_run_that_ends_well_or_badly_pays_for_its_node_until_google_deletes_it(fate):
    cloud = Cloud(Weather(steps=100, fates=[fate]))
    record = ran(cloud, "first").record
    [rental], [machine] = record.receipt.nodes, cloud.history
    assert (record.listing.left, machine.state, [*cloud.due.values()]) == ([rental.node], "READY", [rental.idle_until])
    cloud.advance(3600)
    assert (cloud.machines, 600 <= rental.seconds["idle"] + 1 < 630) == ({}, True)
    [cost] = run_costs(record, cloud.time).values()
    assert cost.hours * 3600 == pytest.approx(cloud.billed(machine), abs=10)
    assert cost.usd == pytest.approx(record.receipt.usd)


@pytest.mark.parametrize("tpu", [{}, {"queued": True}, ON_COMPUTE])
def test_the_next_runs_take_the_node_over_and_no_second_is_billed_twice(tpu):
    cloud = Cloud(Weather(steps=900, quota=1))
    runs = []
    for name, minutes in (("first", 10), ("second", 10), ("last", 0)):
        runs.append(ran(cloud, name, tpu | {"idle_minutes": minutes}))
        cloud.advance(200)
    [machine] = cloud.history
    assert [rentals(run) for run in runs] == [[("finished", False)], [("finished", True)], [("finished", True)]]
    billed = sum(run.record.receipt.nodes[0].billed_seconds for run in runs)
    assert (billed, cloud.machines, cloud.due) == (pytest.approx(cloud.billed(machine), abs=10), {}, {})
    assert [run.record.listing.left for run in runs] == [[], [], []]


def test_the_budget_cuts_the_idle_time_short():
    cloud = Cloud(Weather(steps=100))
    ran(cloud, "first", {"idle_minutes": 600}, hours=0.5)
    cloud.advance(36_000)
    assert 1600 < cloud.billed(cloud.history[0]) < 1800


def test_a_resumed_run_gets_back_the_idle_time_that_it_had_paid_for():
    cloud = Cloud(Weather(steps=100, fates=[(100, "crash")]))
    run = ran(cloud, "run", {"idle_minutes": 600}, hours=0.5)
    cloud.history[0].fate = None
    assert (run.execute(), rentals(run)) == (None, [("failed", False), ("finished", True)])


@pytest.mark.parametrize("change", [{"type": "v5litepod-4"}, {"zones": ["us-central1-a"]}, {"spot": False}])
def test_a_node_that_will_not_do_goes_before_another_is_rented(change):
    cloud = Cloud(Weather(steps=100, quota=1))
    first = ran(cloud, "first")
    assert rentals(ran(cloud, "second", change)) == [("finished", False)]
    assert first.record.receipt.nodes[0].seconds["idle"] < 100


def test_a_machine_near_googles_own_time_limit_is_not_taken():
    cloud = Cloud(Weather(steps=2000))
    ran(cloud, "first", ON_COMPUTE, hours=1)
    assert rentals(ran(cloud, "second", ON_COMPUTE, hours=1)) == [("finished", False)]


def test_a_node_that_was_preempted_while_idle_is_replaced():
    cloud = Cloud(Weather(steps=100, fates=[(300, "PREEMPTED")], quota=1))
    ran(cloud, "first")
    cloud.advance(200)
    second = ran(cloud, "second")
    assert (rentals(second), second.record.receipt.attempts) == ([("preempted", True), ("finished", False)], 1)


def test_a_cancelled_run_leaves_no_node():
    cloud = Cloud(Weather())
    Pipeline(cloud, tpu=IDLE).execute(250, KeyboardInterrupt)
    assert (cloud.machines, cloud.due) == ({}, {})


def test_a_run_that_is_cancelled_as_it_takes_a_node_over_deletes_that_too():
    for calls in range(2, 12):
        ran(cloud := Cloud(Weather(steps=20)), "first")
        Pipeline(cloud, "second", IDLE).execute(calls, KeyboardInterrupt)
        assert cloud.machines == {}, calls
