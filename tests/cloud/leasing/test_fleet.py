"""Nodes by hand, and the sweep, on the simulated cloud."""

import pytest

from support.simulation import NEVER, START, Cloud, Weather, path
from tpuline.cloud.leasing.deadline import Deadline
from tpuline.cloud.leasing.fleet import Fleet
from tpuline.cloud.nodes import NodeRef, node_labels
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.tpu import Tpu


def fleet_in(**weather):
    cloud = Cloud(Weather(**weather))
    return Fleet(cloud, cloud), cloud


def test_a_node_by_hand_goes_when_its_hours_are_up():
    fleet, cloud = fleet_in(stockouts={"us-west4-a": 9999})
    node = fleet.create(Tpu(zones=["us-west4-a", "us-central1-a"], spot=True), hours=2)
    assert (node.zone, node.state, node.expired) == ("us-central1-a", "READY", False)
    cloud.advance(9999)
    assert cloud.machines == {}
    assert 7000 < cloud.billed(cloud.history[-1]) <= 7200


def test_interrupting_the_wait_for_a_node_gives_it_back():
    fleet, cloud = fleet_in()
    cloud.process.strike_at, cloud.process.strike = 20, KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        fleet.create(Tpu(), hours=2)
    assert (len(cloud.history), cloud.machines, cloud.due) == (1, {}, {})


@pytest.mark.parametrize("hours", [0, -1, 169, float("nan"), float("inf")])
def test_hours_are_bounded(hours):
    fleet, cloud = fleet_in()
    with pytest.raises(BadInput, match="--hours"):
        fleet.create(Tpu(), hours)
    assert cloud.history == []


def test_a_type_that_the_tpu_api_lacks_comes_from_compute_engine():
    node = fleet_in()[0].create(Tpu(type="tpu7x-8"), hours=1)
    assert (node.api, node.zone, node.hourly_usd) == ("compute", "us-central1-c", 48)


@pytest.mark.parametrize("api", ["tpu", "compute"])
def test_the_wait_for_flex_start_is_no_part_of_a_nodes_hours(api):
    fleet, cloud = fleet_in(stockouts={"us-east5-a": 1500})
    node = fleet.create(Tpu(type="v6e-1", api=api, flex=True), hours=2)
    assert (node.flex, node.hourly_usd) == (True, 1.35)
    cloud.advance(9999)
    assert cloud.machines == {}
    assert 7000 < cloud.billed(cloud.history[-1]) <= 7200


def test_a_node_whose_deadline_never_fired_has_expired():
    fleet, cloud = fleet_in(deadlines=False)
    fleet.create(Tpu(), hours=1)
    cloud.advance(3600)
    assert [holding.expired for holding in fleet.holdings()] == [True]


def test_a_listing_waits_for_a_sleeping_queue_only_if_there_is_a_node_and_says_so(caplog):
    fleet, cloud = fleet_in(waking=300)
    assert (fleet.holdings(), cloud.time < START + 1) == ([], True)
    cloud.declare()
    assert [holding.declared for holding in fleet.holdings()] == ["mine"]
    assert caplog.text.count("Waiting up to 10 minutes") == 1
    cloud.weather.waking = NEVER
    with pytest.raises(TpulineError, match="queue was not found"):
        fleet.holdings()


def test_a_deadline_is_spent_only_once_it_has_fired_and_has_no_node():
    fleet, cloud = fleet_in()
    refusing, gone, coming = (NodeRef("tpu", "us-west4-a", name) for name in ("refusing", "gone", "coming"))
    cloud.add(path(refusing), "CREATING", labels=node_labels("sim"))
    for ref, seconds in (refusing, 1), (gone, 1), (coming, 240):
        Deadline(cloud, ref).move(cloud.time + seconds)
    first, _, last = cloud.due
    cloud.advance(10)
    fleet.drop_spent_deadlines()
    assert list(cloud.due) == [first, last]


@pytest.mark.parametrize("weather", [{"denied": ("delete",)}, {"outage": (5, 99_999)}])
def test_a_delete_that_fails_names_every_node_that_may_still_bill(weather):
    fleet, cloud = fleet_in(**weather)
    for name in ("one", "two"):
        cloud.add(path(NodeRef("tpu", "us-west4-a", name)), "READY", labels=node_labels("sim"))
    held = fleet.holdings()
    cloud.advance(START + 5 - cloud.time)
    with pytest.raises(TpulineError, match=r"one in us-west4-a may still be billing.*\ntwo in"):
        fleet.delete(held)
