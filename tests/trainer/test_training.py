import numpy as np
import pytest
import tensorflow as tf

from support.training import arrays_in, numbers
from tpuline.job import layout
from tpuline.job.errors import TpulineError
from tpuline.trainer import blocks

MLP = {"recipe": "mlp", "options": {"units": 8, "dropout": 0.3}}
LINEAR = """
    import keras

    def build(spec):
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile({optimizer}, {loss})
        return model
"""
GOES_ASTRAY = LINEAR.format(
    optimizer="keras.optimizers.SGD(keras.optimizers.schedules.PiecewiseConstantDecay([14], [0.05, -0.05]))",
    loss="'mse'",
)
"""It learns for 15 steps, and then unlearns."""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def plan(table):
    return table.plan(MLP, steps=60, batch_size=16, checkpoint_steps=7)


@pytest.fixture(scope="module")
def undisturbed(table, plan):
    return table.train(plan)


def validation_loss(table, plan, weights):
    x, y = table.examples("validation")
    return float(np.mean((table.model(plan, weights)(x) - y) ** 2))


def test_progress_names_the_device_and_the_first_step_runs_alone(undisturbed):
    states = [(progress.phase, progress.step) for progress in undisturbed.reports]
    assert states[:2] == [("compiling", 0), ("training", 1)]
    assert states[-1] == ("finished", 60)
    assert (undisturbed.progress.device, undisturbed.progress.replicas) == ("CPU", 1)


def test_tensorboard_logs_hold_the_curves(table, undisturbed):
    for split in ("train", "validation"):
        (file,) = (table.bucket.root / layout.tensorboard(undisturbed.run) / split).glob("*tfevents*")
        events = [tf.compat.v1.Event.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(file))]
        points = [(e.step, value.simple_value) for e in events for value in e.summary.value if value.tag == "loss"]
        np.testing.assert_allclose(points, getattr(undisturbed.curves, split), rtol=1e-6)


@pytest.mark.slow
def test_a_run_preempted_three_times_ends_bit_for_bit_as_an_undisturbed_one(table, plan, undisturbed):
    attempts = [table.train(plan, "thrice", preempt_at=step) for step in (10, 28, 55, None)]
    assert [(a.progress.first_step, a.progress.step) for a in attempts] == [(0, 10), (7, 28), (28, 55), (49, 60)]
    assert attempts[-1].same_as(undisturbed)


def test_the_size_of_blocks_changes_nothing(table, plan, undisturbed, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BATCHES", 1)
    attempt = table.train(plan)
    assert attempt.same_as(undisturbed)
    assert attempt.progress.signs_of_life, "a validation of several blocks must not look like a hang"


@pytest.mark.slow
def test_a_run_that_is_told_to_stop_loses_no_step(table, undisturbed):
    by_time = table.plan(MLP, steps=60, batch_size=16)
    stopped = table.train(by_time, stop_after=20)
    assert stopped.progress.phase == "stopped"
    assert 20 <= stopped.progress.checkpoint_step == stopped.progress.step < 60
    assert not table.bucket.exists(layout.weights(stopped.run))
    resumed = table.train(by_time, stopped.run)
    assert resumed.progress.first_step == stopped.progress.step
    assert resumed.same_as(undisturbed)


@pytest.mark.slow
def test_checkpoints_go_by_time_unless_steps_are_given(table):
    kept = [
        table.train(table.plan(MLP, steps=9, **interval), preempt_at=5).progress.checkpoint_step
        for interval in ({"checkpoint_seconds": 1e-9}, {"checkpoint_seconds": 1e9})
    ]
    assert kept == [5, 0]


def test_the_best_weights_survive_a_damaged_checkpoint_and_a_resume_into_worse_epochs(table):
    plan = table.plan(GOES_ASTRAY, steps=40, validate_every=5, checkpoint_steps=10)
    run = table.train(plan, preempt_at=33).run
    newest = table.bucket.root / layout.checkpoints(run) / "000000000030" / "arrays.npz"
    newest.write_bytes(newest.read_bytes()[: newest.stat().st_size // 2])
    resumed = table.train(plan, run)
    assert resumed.progress.first_step == 20
    assert resumed.progress.warnings == ["The checkpoint of step 30 was passed over: it is damaged."]
    losses = dict(resumed.curves.validation)
    assert resumed.curves.best_step == 15
    assert validation_loss(table, plan, resumed.weights) == pytest.approx(losses[15], rel=1e-5)
    assert losses[40] > 2 * losses[15]


def test_early_stopping_ends_the_run_so_many_validations_after_the_best(table):
    attempt = table.train(table.plan(GOES_ASTRAY, steps=1000, validate_every=5, early_stopping=2))
    assert (attempt.progress.phase, attempt.progress.step, attempt.curves.best_step) == ("finished", 25, 15)


def test_with_no_validation_split_the_last_weights_are_kept_and_no_loss_is_made_up(tmp_path):
    table = numbers(tmp_path, split={"validation": 0})
    attempt = table.train(table.plan(MLP, steps=10, checkpoint_steps=10, early_stopping=2))
    assert attempt.curves.validation == []
    assert "early_stopping does nothing" in attempt.progress.warnings[0]
    last = arrays_in(table.newest_checkpoint(attempt.run) / "arrays.npz")
    np.testing.assert_equal(attempt.weights, last[: len(attempt.weights)])


def test_an_optimizers_moving_average_is_what_is_validated_and_kept(table):
    averaging = LINEAR.format(optimizer="keras.optimizers.SGD(0.05, use_ema=True, ema_momentum=0.9)", loss="'mse'")
    plan = table.plan(averaging, steps=10, validate_every=5, checkpoint_steps=10)
    attempt = table.train(plan)
    trained = arrays_in(table.newest_checkpoint(attempt.run) / "arrays.npz")[:2]
    kept = validation_loss(table, plan, attempt.weights)
    assert kept == pytest.approx(attempt.curves.validation[-1][1], rel=1e-5)
    assert validation_loss(table, plan, trained) < kept / 1.5, "early on, an average lags the weights"


@pytest.mark.parametrize(
    ("optimizer", "loss", "message"),
    [
        ("'sgd'", "lambda y, guess: keras.ops.log(-1 - (y - guess) ** 2)", "The loss is not finite at step 1,"),
        ("keras.optimizers.SGD(1e6)", "'mse'", "The loss is not finite at step [3-6],"),
    ],
)
def test_a_loss_that_is_not_finite_stops_the_run_and_publishes_nothing(table, optimizer, loss, message):
    plan = table.plan(LINEAR.format(optimizer=optimizer, loss=loss), steps=50, validate_every=50)
    with pytest.raises(TpulineError, match=message):
        table.train(plan, "diverged")
    assert not table.bucket.exists(layout.weights("diverged"))


def test_weights_spoilt_by_the_last_step_are_not_published(tmp_path):
    table = numbers(tmp_path, split={"validation": 0})
    root_of_zero = LINEAR.format(optimizer="'sgd'", loss="lambda y, guess: keras.ops.sqrt(0 * guess)")
    with pytest.raises(TpulineError, match="A weight is not finite at step 1"):
        table.train(table.plan(root_of_zero, steps=1), "spoilt")
    assert not table.bucket.exists(layout.weights("spoilt"))
