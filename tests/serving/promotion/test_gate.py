import numpy as np
import pytest

from support import ROOT
from tpuline.serving.promotion import gate

TOLERANCE = 0.05
ERRORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t, 5": lambda rng, shape: rng.standard_t(5, shape),
    "t, 3": lambda rng, shape: rng.standard_t(3, shape),
    "t, 2": lambda rng, shape: rng.standard_t(2, shape),
}


def decide(new, current, metric="rmse", tolerance=TOLERANCE, ordered=False):
    return gate.against_current(metric, new, current, 1, tolerance, ordered)


def promotions(errors, examples, common, scale):
    """Of 1,000 models whose errors are `scale` times the current one's. Both share `common` of the variance."""
    rng, promoted = np.random.default_rng(0), 0
    for _ in range(1000):
        shared, *own = ERRORS[errors](rng, (3, examples))
        new, current = (np.sqrt(common) * shared + np.sqrt(1 - common) * each for each in own)
        promoted += decide((scale * new) ** 2, current**2).promote
    return promoted


@pytest.mark.parametrize(
    ("errors", "examples", "common", "most"),
    [
        ("normal", 50, 0, 20),
        ("normal", 100, 0, 20),
        ("normal", 300, 0.8, 20),
        ("t, 3", 50, 0, 40),
        ("t, 2", 100, 0, 40),
    ],
)
def test_a_model_a_fifth_worse_is_seldom_promoted(errors, examples, common, most):
    assert promotions(errors, examples, common, 1.2) < most


@pytest.mark.parametrize(("errors", "examples", "common"), [("normal", 100, 0), ("t, 3", 100, 0.5), ("t, 3", 300, 0)])
def test_a_model_a_fifth_better_is_mostly_promoted(errors, examples, common):
    assert promotions(errors, examples, common, 0.8) > 850


@pytest.mark.slow
def test_the_docs_give_the_simulations_figures():
    page = (ROOT / "docs/gate.md").read_text()
    assert "\n".join(table_rows()) in page


def table_rows():
    for errors in ("normal", "t, 5", "t, 3"):
        for common in (0, 0.5):
            cells = (
                " / ".join(f"{promotions(errors, examples, common, scale) / 10:g}" for scale in (1.2, 1, 0.8))
                for examples in (50, 100, 300, 1000)
            )
            yield f"| {errors} | {common:.0%} | {' | '.join(cells)} |"


def test_too_few_examples_promote_nothing_and_say_so():
    few, enough = (decide(np.zeros(count), np.zeros(count), "accuracy", tolerance=0) for count in (9, 30))
    assert (few.promote, enough.promote) == (False, True)
    assert "too few to rule out that it is 20% worse than version 1" in few.reason


def test_an_equal_model_falls_on_none_of_many_slices_and_a_worse_one_is_named():
    def slices(seed, scale):
        losses = np.random.default_rng(seed).normal(size=(40, 2, 60)) ** 2
        return {
            f"shop {number}": (new * (scale if number == 7 else 1), old) for number, (new, old) in enumerate(losses)
        }

    assert sum(bool(gate.fallen_slice("rmse", slices(seed, 1), 1, TOLERANCE, False)) for seed in range(100)) <= 6
    assert "by more than 5% where shop 7 (rmse" in gate.fallen_slice("rmse", slices(0, 9), 1, TOLERANCE, False).reason


def test_a_few_huge_errors_do_not_pass_as_noise():
    current = np.random.default_rng(0).normal(0, 5, 200) ** 2
    new = np.concatenate([[400**2, 380**2], current[2:]])
    assert not decide(new, current).promote
    assert "worse than version 1 by more than 5% (rmse 39" in decide(new, current).reason


def test_one_huge_error_of_the_current_model_does_not_hide_that_the_new_one_is_worse_everywhere_else():
    usual = np.random.default_rng(0).normal(size=500) ** 2
    new = 1.5 * usual
    assert "on ordinary examples" in decide(new, np.append(usual[:-1], 400)).reason
    assert decide(new, np.append(usual[:-1], 40_000)).promote


def test_with_no_tolerance_a_model_must_be_at_least_as_good():
    current = np.random.default_rng(0).normal(0, 800, 400) ** 2
    assert decide(current[::-1] * 1.06, current).promote
    assert not decide(current[::-1] * 1.06, current, tolerance=0).promote
    assert decide(current, current, tolerance=0).promote


def mistakes(count, of, shift=0):
    return np.roll(np.arange(of) < count, shift).astype(float)


def test_the_tolerance_is_a_share_of_the_accuracy_and_noise_decides_within_it():
    assert not decide(mistakes(25, 100, 50), mistakes(20, 100), "accuracy").promote
    assert decide(mistakes(46, 200, 100), mistakes(40, 200), "accuracy").promote
    assert decide(mistakes(11, 1000, 50), mistakes(10, 1000), "accuracy").promote
    assert "beyond noise" in (thrice := decide(mistakes(30, 1000, 50), mistakes(10, 1000), "accuracy")).reason
    assert not thrice.promote


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_loses(broken):
    assert not decide([1, broken], [1, 2]).promote
    assert decide([1, 2], [1, broken]).promote


def promoted_share(shift, ordered, memory=0.0, trials=100):
    """How often a model is promoted whose loss is `shift` above the current one's, beside noise of spread 1."""
    rng, promoted = np.random.default_rng(0), 0
    for _ in range(trials):
        noise = rng.normal(size=400)
        for index in range(1, len(noise)):
            noise[index] = memory * noise[index - 1] + np.sqrt(1 - memory**2) * noise[index]
        hardness = rng.exponential(50, len(noise))
        promoted += decide(hardness + noise + shift, hardness, "loss", ordered=ordered).promote
    return promoted / trials


def test_an_equal_model_passes_and_one_slightly_worse_on_every_hard_example_does_not():
    assert promoted_share(0, ordered=False) >= 0.9
    assert promoted_share(0.25, ordered=False) <= 0.02


def test_blocks_keep_a_series_slow_noise_from_looking_like_a_worse_model():
    assert promoted_share(0, ordered=False, memory=0.8) < 0.8
    assert promoted_share(0, ordered=True, memory=0.8) >= 0.87


@pytest.mark.parametrize(
    ("metric", "value", "promote"),
    [("rmse", 1, True), ("rmse", 2, False), ("rmse", np.nan, False), ("accuracy", 3, True), ("accuracy", 1, False)],
)
def test_only_what_beats_the_baseline_passes(metric, value, promote):
    assert gate.against_baseline(metric, value, 2).promote is promote


@pytest.mark.parametrize(
    ("new", "current", "tolerance", "promote"),
    [
        ({"accuracy": 0.9}, {"accuracy": 0.9, "loss": 1}, 0, True),
        ({"loss": 1.01}, {"accuracy": 0.9, "loss": 1}, 0, False),
        ({"loss": 1.04}, {"loss": 1}, 0.05, True),
        ({"loss": 1.06}, {"loss": 1}, 0.05, False),
        ({"loss": -0.96}, {"loss": -1}, 0.05, True),
        ({"accuracy": 0.85}, {"accuracy": 0.9}, 0.05, False),
        ({"bleu": 40}, {"bleu": 30}, 0.05, False),
    ],
)
def test_a_script_is_judged_by_a_figure_that_both_versions_report(new, current, tolerance, promote):
    assert gate.as_reported(new, current, 1, tolerance).promote is promote


def test_an_example_that_either_model_saw_is_left_out_unless_it_is_a_common_case():
    new, current = np.array([[0, 0]] * 30 + [[1, 0], [0, 1], [2, 2], [40, 35]]).T
    assert gate.fair_examples(new, current)[29:].tolist() == [True, False, False, False, True]


def test_data_that_repeats_throughout_is_compared_whole_but_a_leak_to_one_model_is_not():
    ones = np.ones(50, int)
    assert gate.fair_examples(ones, ones).all()
    assert not gate.fair_examples(0 * ones, ones).any()
