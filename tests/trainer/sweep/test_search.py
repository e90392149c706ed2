"""Trials on one engine, as a node's worker runs them."""

import numpy as np
import pytest

from support.training import new_process, numbers
from tpuline.job import layout
from tpuline.job.documents.trials import Trials

PENALISED = """
import keras

def build(spec, learning_rate=0.05, scale=1.0, width=1):
    if width == 3:
        raise ValueError("no width of three")
    if width == 4:
        raise MemoryError
    penalty = keras.regularizers.L2(1e-3 * scale)
    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(1, kernel_regularizer=penalty)])
    loss = lambda y, answer: scale * keras.losses.mean_squared_error(y, answer)
    model.compile(keras.optimizers.SGD(learning_rate), loss)
    return model
"""
MLP = {"recipe": "mlp", "options": {"units": [4]}}
SHORT = {"steps": 40, "validate_every": 5, "checkpoint_steps": 4}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["tensorflow", "jax"])
def test_two_preemptions_change_no_trial_and_no_bit_of_the_winner(table, engine):
    sweep = {"trials": 5, "space": {"train.learning_rate": {"log": [1e-5, 0.3]}, "model.options.dropout": [0, 0.2]}}
    plan = table.plan(MLP, sweep=sweep, engine=engine, learning_rate=0.02, **SHORT)
    with new_process(engine) as process:
        unbroken = process.submit(table.train, plan).result()
        first, second, broken = (
            process.submit(table.train, plan, "broken" + engine, preempt_at=step).result() for step in (50, 80, None)
        )
        best = unbroken.trials.best
        alone = plan.model_copy(update={"job": best.applied_to(plan.job).model_copy(update={"sweep": None})})
        pasted = process.submit(table.train, alone).result()

    assert broken.same_as(unbroken)
    # In the middle of the second trial, and at its very end.
    assert (first.progress.trial, second.progress.first_step, broken.progress.first_step) == (2, 48, 80)
    assert (pasted.curves, pasted.weights[0].tobytes()) == (unbroken.curves, unbroken.weights[0].tobytes())

    trials = unbroken.trials.trials
    assert trials[0].settings == {"train.learning_rate": 0.02, "model.options.dropout": 0.1}
    assert {trial.status for trial in trials} == {"finished", "pruned"}
    assert unbroken.progress.step == sum(trial.steps for trial in trials) < 5 * 40
    assert [report.phase for report in unbroken.reports].count("finished") == 1
    left = [entry.key for entry in table.bucket.entries(layout.run(unbroken.run)) if entry.key.endswith(".npz")]
    assert left == [layout.weights(layout.trial(unbroken.run, best.number))]
    assert not list(table.bucket.entries(layout.checkpoints(unbroken.run)))


def test_trials_are_ranked_by_their_answers_and_not_by_a_loss_that_a_swept_key_scales(table):
    plan = table.plan(PENALISED, sweep={"space": {"model.options.scale": [1e-4]}}, **SHORT)
    done = table.train(plan)
    own, scaled = (table.bucket.load(layout.curves(layout.trial(done.run, n)), type(done.curves)) for n in (1, 2))
    assert min(loss for _, loss in scaled.validation) < min(loss for _, loss in own.validation)
    (x, y), (kernel, bias) = table.examples("validation"), done.weights
    assert done.trials.best.number == 1
    assert done.trials.best.loss == pytest.approx(np.mean(np.square(x @ kernel + bias - y)), rel=1e-5)


def test_the_search_goes_on_past_trials_that_diverge_fail_or_do_not_fit(table):
    sweep = {"space": {"model.options.width": {"range": [2, 4]}, "train.learning_rate": [0.05]}}
    done = table.train(table.plan(PENALISED, sweep=sweep, learning_rate=1e12, **SHORT))
    found = {trial.settings["model.options.width"]: trial for trial in done.trials.trials}
    assert [found[width].status for width in (1, 2, 3, 4)] == ["diverged", "finished", "failed", "too_large"]
    assert f"not finite at step {found[1].steps}" in found[1].note
    assert "model.py, line 6: ValueError: no width of three" in found[3].note
    assert done.trials.best is found[2]


def test_a_stopped_trial_that_leads_has_its_weights_in_the_bucket(table):
    plan = table.plan(PENALISED, sweep={"space": {"train.seed": [1]}}, steps=10**6, validate_every=5)
    stopped = table.train(plan, stop_after=20)
    best = table.bucket.load(layout.trials(stopped.run), Trials).best
    assert (stopped.progress.phase, best.status, best.steps) == ("stopped", "running", stopped.progress.checkpoint_step)
    assert table.bucket.exists(layout.weights(layout.trial(stopped.run, 1)))
