"""What Optuna is told, and what comes of its answers."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from tpuline.job.documents.trials import Trial
from tpuline.job.sweep import Range
from tpuline.trainer.sweep.study import Dimension, propose, pruner


def searched(space, own, outcome, planned, seed=0):
    trials, proposal = [], own
    while proposal and len(trials) < planned:
        trials.append(Trial(number=len(trials) + 1, settings=proposal, **outcome(proposal)))
        proposal = propose(space, trials, planned, seed)
    return [trial.settings for trial in trials]


def test_it_closes_in_on_the_best_rate_and_keeps_away_from_those_that_diverge():
    def outcome(settings):
        off = math.log10(settings["rate"]) + 4
        return {"status": "diverged"} if off > 2 else {"status": "finished", "loss": off**2}

    tried = searched({"rate": Dimension(Range(log=(1e-6, 100)))}, {"rate": 500}, outcome, 30)
    late = [abs(math.log10(settings["rate"]) + 4) for settings in tried[15:]]
    assert min(late) < 0.2
    assert sum(off > 2 for off in late) < 5  # At random, half of them would be.


def test_a_small_space_is_tried_once_and_then_the_search_ends():
    space = {"units": Dimension([[8], [8, 8]]), "batch": Dimension(Range(range=(5, 17)), unit=4)}
    tried = searched(space, {"units": [8], "batch": 8}, lambda _: {"status": "finished", "loss": 1}, 12)
    assert sorted((each["batch"], len(each["units"])) for each in tried) == [
        (batch, depth) for batch in (8, 12, 16) for depth in (1, 2)
    ]


def test_the_models_defaults_come_second_as_far_as_the_space_holds_them():
    space = {"rate": Dimension(Range(log=(1e-5, 1))), "units": Dimension([8, 16])}
    first = [Trial(number=1, settings={"rate": 0.5, "units": 8}, status="finished", loss=1)]
    assert propose(space, first, 9, 0, {"rate": 0.003, "units": 16}) == {"rate": 0.003, "units": 16}
    assert propose(space, first, 9, 0, {"rate": 0.003, "units": 64})["rate"] == 0.003
    assert propose(space, first, 9, 0, {"rate": 0.5, "units": 64}) == propose(space, first, 9, 0)


@settings(max_examples=200)
@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1))
def test_a_rounded_fraction_stays_in_its_range_and_near_what_was_drawn(low, width, share):
    drawn = low + share * width
    setting = Dimension(Range(range=(low, low + width))).setting(drawn)
    assert low <= setting <= low + width
    assert abs(setting - drawn) <= width / 100


def test_a_trial_is_stopped_only_once_it_is_behind_two_that_finished_and_past_its_first_fifth():
    finished = [
        Trial(number=1, settings={}, status="finished", loss=loss, curve=[(10, 2 * loss), (100, loss)])
        for loss in (1, 2)
    ]
    prunes = pruner(finished)
    assert prunes([(10, 9), (33, 2.6)])
    assert not prunes([(10, 9), (33, 2.4)])
    assert not prunes([(10, 9)])
    assert not prunes([])
    assert not pruner(finished[:1])([(50, 9)])
