"""What the controller does about each fault, on the simulated cloud."""

import pytest

from support.simulation import DECLARED, NEVER, START, Cloud, Killed, Pipeline, Weather, kept_shares, path
from tpuline.cloud.leasing.fleet import Fleet
from tpuline.cloud.nodes import NodeRef, node_labels
from tpuline.components.release.step import clear
from tpuline.components.train.renter import ref_of
from tpuline.job.documents.record import Record
from tpuline.job.errors import TpulineError

WEST, CENTRAL = "us-west4-a", "us-central1-a"
MID_TRAINING = 250
"""Calls, after which a run in fair weather is training."""


def pipeline(tpu=None, budget=None, **weather):
    return Pipeline(Cloud(Weather(**weather)), tpu={"spot": True} | (tpu or {}), budget=budget)


def outcomes(run):
    return [rental.outcome for rental in run.record.receipt.nodes]


def holds_nothing(run):
    return (run.cloud.machines, run.cloud.due, run.record.listing.left) == ({}, {}, [])


@pytest.mark.parametrize(("state", "outcome"), [("PREEMPTED", "preempted"), ("TERMINATED", "lost"), ("HIDDEN", "lost")])
def test_a_node_that_is_lastingly_not_ready_is_gone_before_its_replacement_resumes(state, outcome):
    run = pipeline(fates=[(500, state)], quota=1)
    assert run.execute() is None
    assert (outcomes(run), run.record.receipt.resumed_from) == ([outcome, "finished"], [300])
    assert holds_nothing(run)


def test_a_replacement_that_is_preempted_before_it_is_ready_is_cleared_away_too():
    run = pipeline(fates=[(100, "PREEMPTED"), (-30, "PREEMPTED")], quota=1)
    assert run.execute() is None
    assert [bool(rental.ready) for rental in run.record.receipt.nodes] == [True, False, True]
    assert holds_nothing(run)


@pytest.mark.parametrize(("fate", "nodes"), [("PREEMPTED", 10), ("TERMINATED", 3), ("hang", 3)])
def test_attempts_that_bring_no_checkpoint_are_bounded(fate, nodes):
    run = pipeline(fates=[(100, fate)] * 50)
    assert f"{nodes} nodes in a row" in str(run.execute())
    assert len(run.cloud.history) == nodes
    assert holds_nothing(run)


def test_attempts_that_each_bring_a_checkpoint_go_on():
    run = pipeline(steps=5000, fates=[(450, "PREEMPTED")] * 15)
    assert run.execute() is None
    assert run.record.receipt.resumed_from == list(range(300, 4501, 300))


@pytest.mark.parametrize("message", ["There is no more capacity in the zone", "an internal error has occurred"])
def test_zones_are_tried_in_turn_within_the_time_limit(message):
    tpu = {"zones": [WEST, CENTRAL], "wait_minutes": 10}
    run = pipeline(tpu, stockouts={WEST: 9999, CENTRAL: 9999}, stockout_message=message)
    assert "add tpu.zones" in str(run.execute())
    assert [rental.zone for rental in run.record.receipt.nodes][:4] == [WEST, CENTRAL] * 2
    assert 600 <= run.cloud.time - START < 900
    assert holds_nothing(run)
    assert run.record.receipt.usd == 0


def test_a_run_that_has_lost_a_node_waits_for_capacity():
    run = pipeline(fates=[(500, "PREEMPTED")])
    run.cloud.later(200, lambda: run.cloud.weather.stockouts.update({WEST: 2400}))
    assert run.execute() is None
    assert "stockout" in outcomes(run)


@pytest.mark.parametrize("weather", [{"stockouts": {WEST: 9999}}, {"fates": [(100, "PREEMPTED")] * 3}])
def test_fall_back_rents_on_demand_when_spot_will_not_do(weather):
    run = pipeline({"fall_back": True}, **weather)
    assert run.execute() is None
    *spot, last = run.record.receipt.nodes
    assert ({rental.spot for rental in spot}, last.spot, last.hourly_usd) == ({True}, False, 1.2)


def test_a_quota_error_lists_the_dead_request_that_uses_it_up_and_sweep_frees_it():
    run = pipeline({"queued": True}, quota=1)
    name = path(NodeRef("tpu", WEST, "tl-dead", "request"))
    run.cloud.add(name, "PREEMPTED", labels=node_labels("sim", run="earlier"))
    error = str(run.execute())
    assert "PerProjectPerZoneForTPUAPI" in error
    assert "tl-dead (SUSPENDED" in error

    fleet = Fleet(run.cloud, run.cloud)
    fleet.delete([holding for holding in fleet.holdings() if holding.expired])
    assert run.execute() is None


@pytest.mark.parametrize("granted", [290, 305, 1000])
def test_capacity_that_is_granted_around_the_time_limit_leaves_no_node(granted):
    run = pipeline({"queued": True, "wait_minutes": 5}, stockouts={WEST: granted})
    run.execute()
    run.cloud.advance(3600)
    assert outcomes(run) == ["finished" if granted < 300 else "stockout"]
    assert holds_nothing(run)


def test_a_node_that_never_becomes_ready_is_given_up():
    run = pipeline(provisioning=2400)
    assert "not ready after 30 minutes" in str(run.execute())
    assert holds_nothing(run)


def test_a_node_that_sends_no_first_heartbeat_is_replaced_and_the_likely_cause_is_named():
    run = pipeline(fates=[(0, "no boot")])
    assert run.execute() is None
    first = run.record.receipt.nodes[0]
    assert first.outcome == "hung"
    assert "node@sim.invalid has storage.objects.create" in first.detail
    assert run.cloud.billed(run.cloud.history[0]) < 16 * 60


def test_a_startup_script_that_fails_ends_the_attempt_at_once_with_its_log():
    run = pipeline(fates=[(0, "no boot")])

    def fail():
        folder = f"nodes/{run.record.receipt.nodes[0].node}"
        run.cloud.bucket.objects |= {f"{folder}/startup-0.status": b"1\n", f"{folder}/startup-0.log": b"no index"}

    run.cloud.later(120, fail)
    assert run.execute() is None
    assert "no index" in run.record.receipt.nodes[0].detail
    assert run.cloud.billed(run.cloud.history[0]) < 60


@pytest.mark.parametrize(("fate", "words"), [("hang", "no step"), ("mute", "no heartbeat")])
def test_a_stalled_node_is_asked_for_its_stacks_and_replaced(fate, words):
    run = pipeline(fates=[(450, fate)])
    assert run.execute() is None
    assert (outcomes(run), run.cloud.stacks_asked) == (["hung", "finished"], 1)
    assert words in run.record.receipt.nodes[0].detail


def test_an_error_in_the_work_ends_the_run():
    run = pipeline(fates=[(200, "crash")])
    assert str(run.execute()) == "ValueError in model.py"
    assert (outcomes(run), holds_nothing(run)) == (["failed"], True)


def test_with_no_right_to_make_a_deadline_no_node_is_made():
    run = pipeline(denied=("create_task",))
    assert "denied" in str(run.execute())
    assert (outcomes(run), run.cloud.history) == (["failed"], [])


@pytest.mark.parametrize("tpu", [{}, {"queued": True, "wait_minutes": 2}])
def test_a_sleeping_queue_is_waited_for_at_no_cost_to_the_budget_or_the_wait_for_capacity(tpu):
    run = pipeline(tpu, {"hours": 0.15}, steps=100, waking=540, stockouts={WEST: 600 if tpu else 0})
    assert run.execute() is None
    assert (outcomes(run), holds_nothing(run)) == (["finished"], True)
    assert run.cloud.history[0].payers[0][0] > START + 540


def test_a_queue_that_never_wakes_fails_the_run_in_ten_minutes_with_nothing_rented():
    run = pipeline(waking=NEVER)
    assert "queue was not found" in str(run.execute())
    assert (outcomes(run), run.cloud.history) == (["failed"], [])
    assert 600 < run.cloud.time - START < 630
    assert run.record.receipt.nodes[0].billed_seconds < 1


def test_a_running_declared_node_waits_for_the_queue_only_within_the_budget():
    run = pipeline({"node": "mine"}, {"hours": 0.05}, waking=NEVER)
    node = run.cloud.declare()
    assert "queue was not found" in str(run.execute())
    assert run.cloud.billed(node) <= 180


def test_a_renewal_that_does_not_find_the_queue_is_tried_again():
    run = pipeline()
    run.cloud.later(100, lambda: setattr(run.cloud.weather, "waking", 200))
    assert (run.execute(), outcomes(run)) == (None, ["finished"])


@pytest.mark.parametrize("waking", [0, 200, NEVER])
def test_the_exit_handler_deletes_fired_tasks_that_have_no_node_and_no_queue_fails_it(waking):
    run = pipeline(steps=20)
    run.execute()
    run.cloud.due["spent"], run.cloud.weather.waking = 0, run.cloud.time - START + waking
    assert clear(run.begin(), run.cloud, run.cloud) == []
    assert bool(run.cloud.due) == (waking == NEVER)


def test_an_operation_that_cannot_be_read_does_not_keep_its_node_alive():
    run = pipeline(denied=("result",))
    assert "denied" in str(run.execute())
    assert run.cloud.machines == {}


def test_a_delete_that_is_denied_fails_the_run_and_leaves_the_deadline():
    run = pipeline(denied=("delete",))
    assert "denied" in str(run.execute())
    assert run.record.listing.left == [run.record.receipt.nodes[0].node]
    run.cloud.advance(300)
    assert run.cloud.machines == {}


def test_an_order_that_got_no_answer_keeps_its_deadline_in_case_it_arrives():
    run = pipeline(outage=(0.3, 150))
    assert run.execute() is None
    assert outcomes(run) == ["lost", "finished"]

    late = Pipeline(Cloud(Weather(outage=(0.3, 150))))
    late.cloud.later(200, lambda: late.cloud.add(path(ref_of(late.record.receipt.nodes[0])), "READY"))
    late.execute(exit_handler=False)
    assert (len(late.cloud.history), late.cloud.machines) == (2, {})


def test_a_lease_that_cannot_be_renewed_is_recovered_from_like_a_preemption():
    run = pipeline(steps=2000, outage=(600, 1000))
    assert run.execute() is None
    assert outcomes(run) == ["lost", "finished"]
    assert run.record.receipt.resumed_from[0] >= 300


def test_cancelling_takes_a_checkpoint_and_deletes_the_node_with_no_exit_handler():
    run = pipeline()
    assert isinstance(run.execute(MID_TRAINING, KeyboardInterrupt, exit_handler=False), KeyboardInterrupt)
    assert (outcomes(run), run.cloud.machines) == (["cancelled"], {})
    assert run.cloud.checkpoint_step() == run.cloud.step(run.cloud.works[0]) > 0


def test_cancelling_waits_for_a_checkpoint_that_takes_long_to_upload():
    run = pipeline(uploading=100)
    run.execute(MID_TRAINING, KeyboardInterrupt, exit_handler=False)
    assert run.cloud.checkpoint_step() == run.cloud.step(run.cloud.works[0]) > 0


def test_cancelling_does_not_wait_long_for_a_node_that_has_gone_silent():
    run = pipeline(steps=9999, fates=[(200, "mute")])
    cloud = run.cloud
    cloud.later(300, lambda: setattr(cloud.process, "strike_at", 0))
    run.execute(strike=KeyboardInterrupt, exit_handler=False)
    assert outcomes(run) == ["cancelled"]
    assert cloud.billed(cloud.history[0]) < 270


@pytest.mark.parametrize("node_deleted", [False, True])
def test_a_run_that_is_cancelled_only_in_its_record_stops_and_rents_no_other_node(node_deleted):
    run = pipeline(steps=9999)
    cloud = run.cloud

    def cancel():
        cloud.bucket.update("runs/run/record.json", Record, lambda record: record.fail("train", "Cancelled."))
        if node_deleted:
            cloud.end(cloud.history[0].name, stop=False)

    cloud.later(400, cancel)
    assert isinstance(run.execute(), KeyboardInterrupt)
    assert (len(cloud.history), holds_nothing(run)) == (1, True)
    assert cloud.billed(cloud.history[0]) < 400
    assert (cloud.checkpoint_step() > 200) != node_deleted


def test_work_that_ends_after_its_pipeline_was_killed_is_not_done_again():
    run = pipeline(steps=250)
    run.execute(MID_TRAINING)
    assert run.record.receipt.steps < 250
    run.cloud.advance(3600)
    assert run.execute() is None
    assert (outcomes(run), run.record.receipt.steps) == (["finished"], 250)


def test_with_no_handler_at_all_the_deadline_deletes_the_node():
    run = pipeline()
    assert isinstance(run.execute(MID_TRAINING), Killed)
    assert [machine.state for machine in run.cloud.machines.values()] == ["READY"]
    run.cloud.advance(300)
    assert run.cloud.machines == {}


def test_the_exit_handler_deletes_what_a_killed_step_held_and_may_run_twice():
    run = pipeline(deadlines=False)
    run.execute(MID_TRAINING)
    handler = run.begin()
    assert clear(handler, run.cloud, run.cloud) == clear(handler, run.cloud, run.cloud) == []
    assert (outcomes(run), holds_nothing(run)) == (["abandoned"], True)


def test_an_old_exit_handler_spares_the_node_of_a_resumed_run():
    run = pipeline()
    old = run.begin()
    run.execute(MID_TRAINING)
    assert clear(old, run.cloud, run.cloud) == [run.record.receipt.nodes[0].node]
    assert [machine.state for machine in run.cloud.machines.values()] == ["READY"]


def test_resuming_after_training_has_finished_rents_nothing():
    run = pipeline()
    assert (run.execute(), run.execute(), len(run.cloud.history)) == (None, None, 1)


@pytest.mark.parametrize("budget", [{"hours": 1}, {"usd": 0.61}, {"usd": 5, "spot_hourly_usd": 5}])
def test_the_budget_counts_across_attempts_and_executions_and_the_last_step_is_saved(budget):
    run = pipeline(budget=budget, steps=99_999, fates=[(1000, "PREEMPTED")] * 2)
    assert "--resume" in str(run.execute())
    assert "--resume" in str(run.execute())
    cloud = run.cloud
    assert outcomes(run) == ["preempted", "preempted", "budget"]
    assert 3300 < sum(map(cloud.billed, cloud.history)) <= 3600
    assert cloud.checkpoint_step() == cloud.step(cloud.works[-1])


def test_a_run_that_names_no_budget_still_ends():
    run = pipeline(steps=10**9, poll=30)
    assert "budget" in str(run.execute())
    assert 11.9 < run.cloud.billed(run.cloud.history[0]) / 3600 <= 12


def test_the_receipt_agrees_with_what_was_billed():
    run = pipeline({"queued": True}, fates=[(500, "PREEMPTED")], stockouts={WEST: 200}, poll=None)
    run.execute()
    first, second = run.record.receipt.nodes
    phases = {"waiting": 290, "startup": 60, "compilation": 30, "training": 300, "redone": 110, "idle": 0}
    assert first.seconds == pytest.approx(phases, abs=12)
    assert second.seconds == pytest.approx(phases | {"waiting": 90, "redone": 0, "idle": 10}, abs=12)
    billed = sum(map(run.cloud.billed, run.cloud.history)) * 0.61 / 3600
    assert billed <= run.record.receipt.usd <= 1.03 * billed


def test_with_a_preemption_every_two_hours_95_percent_of_training_is_kept():
    kept, billed = kept_shares(runs=4, hours=24, poll=20)
    assert 0.95 <= kept < 1
    assert billed < kept


def declared(after, state="READY", **weather):
    run = pipeline({"node": "mine", "after": after}, **weather)
    return run, run.cloud.declare(state)


@pytest.mark.parametrize("after", ["delete", "stop", "keep"])
def test_a_declared_node_that_is_preempted_gives_way_to_a_leased_one(after):
    run, _ = declared(after, fates=[(500, "PREEMPTED")])
    assert run.execute() is None
    assert [rental.declared for rental in run.record.receipt.nodes] == [True, False]
    assert holds_nothing(run)


def test_a_declared_node_that_cannot_be_stopped_is_deleted():
    run, _ = declared("stop", fates=[(100, "REPAIRING")])
    assert run.execute() is None
    assert holds_nothing(run)


def test_no_node_is_leased_beside_a_kept_one_that_hangs():
    run, node = declared("keep", fates=[(100, "hang")])
    assert "no step" in str(run.execute())
    assert (run.cloud.history, node.state) == ([node], "READY")


@pytest.mark.parametrize(("after", "state"), [("delete", None), ("stop", "STOPPED"), ("keep", "READY")])
def test_after_a_kill_the_deadline_does_what_the_job_asked_and_the_run_resumes(after, state):
    run, node = declared(after)
    run.execute(MID_TRAINING)
    run.cloud.advance(300)
    assert node.state == state
    assert run.execute() is None
    assert node.state == state


def test_a_run_that_resumes_at_once_takes_its_declared_node_over_with_its_old_deadline_cleared():
    run, node = declared("delete", steps=2000)
    run.execute(MID_TRAINING)
    assert run.execute() is None
    assert (outcomes(run), run.cloud.history) == (["abandoned", "finished"], [node])


def test_the_exit_handler_withdraws_a_killed_steps_work_from_a_kept_node():
    run, node = declared("keep")
    run.execute(MID_TRAINING)
    assert node.work
    clear(run.begin(), run.cloud, run.cloud)
    assert (node.work, node.state) == (None, "READY")


def test_a_declared_node_is_free_for_another_run_only_once_the_claim_has_lapsed():
    first, node = declared("keep", steps=9999)
    first.execute(MID_TRAINING)
    work = node.work
    second = Pipeline(first.cloud, "other", {"node": "mine", "after": "delete"})
    error = second.execute()
    assert isinstance(error, TpulineError)
    assert f"Run run is using the node {DECLARED.id}" in str(error)
    assert (node.state, node.work, work.dies) == ("READY", work, NEVER)

    first.cloud.advance(240)
    assert second.execute() is None
    assert node.state is None
