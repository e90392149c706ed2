"""Each metric beside its definition, worked out pair by pair and class by class."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuline.models.tasks.measures import auc, f1_shortfalls, measured, value_of
from tpuline.serving.promotion import gate

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30)


def auc_of(member, scores, weights=None):
    return auc(member[:, None], scores[:, None], np.ones(len(member)) if weights is None else weights)


@given(ROWS)
def test_the_auc_is_the_weighted_share_of_pairs_in_the_right_order(rows):
    classes, scores, weights = np.array(rows, float).T
    member = classes == 0
    pairs = np.outer(weights[member], weights[~member])
    measure = auc_of(member, scores, weights)
    if not pairs.any():
        assert measure is None
        return
    order = (1 + np.sign(np.subtract.outer(scores[member], scores[~member]))) / 2
    assert (measure.value, measure.baseline) == pytest.approx((np.average(order, weights=pairs), 0.5))


@given(ROWS, st.sampled_from([[1], [0, 1, 2]]))
def test_f1_is_the_mean_over_the_sought_classes_that_occur(rows, sought):
    truth, chosen, weights = np.array(rows).T
    weights = weights + 1.0
    met = {each: weights @ (truth == each) + weights @ (chosen == each) for each in sought}
    each = [2 * (weights @ ((truth == one) & (chosen == one))) / total for one, total in met.items() if total]
    measure = measured("f1", partial(f1_shortfalls, np.array(sought)), truth, chosen, chosen, weights)
    assert measure.value == pytest.approx(np.mean(each or 0))


@pytest.mark.parametrize("metric", ["auc", "f1"])
def test_the_spread_of_the_losses_gives_the_metrics_standard_error(metric):
    random, values, errors = np.random.default_rng(0), [], []
    for _ in range(300):
        member = random.random(1000) < 0.1
        scores = random.normal(1.5 * member)
        found = partial(f1_shortfalls, np.array([1])), 1 * member, 1 * (scores > 1), 0 * member, np.ones(1000)
        measure = auc_of(member, scores) if metric == "auc" else measured("f1", *found)
        values.append(measure.value)
        errors.append(measure.losses.std() / 1000**0.5)
    assert np.mean(errors) == pytest.approx(np.std(values), rel=0.12)


def test_the_auc_of_some_examples_is_counted_among_those_alone():
    member, scores = np.array([True, False, True, False]), np.array([4.0, 3, 2, 1])
    measure = auc_of(member, scores)
    assert (measure.value, value_of("auc", measure.among(np.array([False, True, True, False])))) == (0.75, 0)
    assert not len(measure.among(member))


def test_on_a_class_of_two_percent_the_gate_tells_useful_from_useless_and_better_from_worse():
    random, passed = np.random.default_rng(0), []
    for _ in range(200):
        member, common = random.random(2000) < 0.02, random.normal(size=2000)
        useless, fair, good = (
            auc_of(member, apart * member + common + random.normal(0, 0.5, 2000)) for apart in (0, 1, 1.8)
        )
        first = [gate.against_baseline("auc", each.value, 0.5, each.standard_error) for each in (useless, fair)]
        second = [gate.against_current("auc", a.losses, b.losses, 1, 0.05) for a, b in ((fair, good), (good, fair))]
        passed.append([decision.promote for decision in (*first, *second)])
    assert np.mean(passed, axis=0) == pytest.approx([0.05, 1, 0, 1], abs=0.035)
