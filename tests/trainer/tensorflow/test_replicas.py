"""Eight virtual devices, in a process of their own."""

import numpy as np
import pytest

from support.training import new_process, numbers
from tpuline.job.errors import BadInput
from tpuline.job.training import check_batch

AWKWARD = """
    import keras

    # Made at import, as a notebook's cells would.
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.5)
    metric = keras.metrics.MeanAbsoluteError()

    class Unbuilt(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden = keras.layers.Dense(4, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
            self.last = keras.layers.Dense(1)

        def call(self, x):
            return self.last(self.hidden(x))

    model = Unbuilt()

    def build(spec):
        model.compile(optimizer, lambda y, guess: keras.ops.mean((y - guess) ** 2), metrics=[metric])
        return model
"""
SHOWS_ITS_MASKS = """
    import keras

    class Masks(keras.Layer):
        def build(self, shape):
            self.dropout = keras.layers.Dropout(0.5)
            self.units = self.add_weight((2, 256), "zeros")

        def call(self, x, training=False):
            ones = keras.ops.ones(256)
            masks = keras.ops.stack([self.dropout(ones, training=training), keras.random.dropout(ones, 0.5)])
            return keras.ops.sum(self.units * masks) + 0 * x[:, :1]

    def build(spec):
        model = keras.Sequential([Masks()])
        model.compile(keras.optimizers.SGD(1.0), lambda y, guess: -4 * guess)
        return model
"""
"""After a step, each weight is the number of the eight replicas whose mask kept it."""
NOISY = """
    import keras
    from keras import layers

    def build(spec):
        model = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)])
        model.compile("adam", "mse")
        return model
"""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = numbers(tmp_path_factory.mktemp("table"), rows=90)
    # So the training split fills one batch of 64 and part of another, and validation leaves replicas with no row.
    assert 64 < table.manifest.examples["train"] < 80
    assert table.manifest.examples["validation"] % 8
    return table


@pytest.fixture(scope="module")
def on_eight(table):
    with new_process() as process:
        yield lambda plan, **options: process.submit(table.train, plan, replicas=8, **options).result()


@pytest.fixture(scope="module")
def awkward(table, on_eight):
    plan = table.plan(AWKWARD, steps=30, batch_size=64, validate_every=10)
    return plan, on_eight(plan)


def test_one_replica_and_eight_give_the_same_losses_and_weights(table, awkward):
    plan, eight = awkward
    one = table.train(plan)
    assert (one.progress.replicas, eight.progress.replicas) == (1, 8)
    assert one.curves.train[-1][1] < one.curves.train[0][1] / 2
    np.testing.assert_allclose(eight.curves.train, one.curves.train, rtol=1e-4)
    np.testing.assert_allclose(eight.curves.validation, one.curves.validation, rtol=1e-4)
    for ours, theirs in zip(eight.weights, one.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_four_micro_batches_on_eight_replicas_equal_the_whole_batch(table, on_eight, awkward):
    parts = on_eight(table.plan(AWKWARD, steps=30, batch_size=64, validate_every=10, accumulate=4))
    np.testing.assert_allclose(parts.curves.train, awkward[1].curves.train, rtol=1e-4)
    for ours, theirs in zip(parts.weights, awkward[1].weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_validation_split_smaller_than_a_batch_counts_each_row_once(table, awkward):
    plan, attempt = awkward
    x, y = table.examples("validation")
    model = table.model(plan, attempt.weights)
    expected = np.mean((model(x) - y) ** 2) + float(sum(model.losses))
    assert min(loss for _, loss in attempt.curves.validation) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_each_replica_draws_its_own_dropout_mask(table, on_eight):
    (kept,) = on_eight(table.plan(SHOWS_ITS_MASKS, steps=1, batch_size=8)).weights
    # Binomial(8, 0.5). One mask for all would give only 0 and 8, and a variance of 16.
    np.testing.assert_allclose(kept.mean(axis=1), 4, atol=0.4)
    np.testing.assert_allclose(kept.var(axis=1), 2, atol=0.6)


@pytest.mark.slow
def test_resume_is_exact_on_several_replicas_with_dropout_and_batch_normalization(table, on_eight):
    plan = table.plan(NOISY, steps=12, batch_size=32, checkpoint_steps=7)
    undisturbed = on_eight(plan)
    resumed = on_eight(plan, run=undisturbed.run)
    assert resumed.progress.first_step == 7
    assert resumed.same_as(undisturbed)


@pytest.mark.parametrize(("batch", "advice"), [(65, "Use 64 or 72."), (3, "Use 8.")])
def test_a_batch_that_the_replicas_do_not_divide_is_refused_with_the_nearest_that_they_do(batch, advice):
    with pytest.raises(BadInput, match=advice):
        check_batch(batch, 8, "v3-8")
