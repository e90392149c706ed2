"""Steps and losses of a user's own, as people write them."""

import numpy as np
import pytest
import tensorflow as tf

from support.training import new_process, numbers
from tpuline.job import layout

MODEL = """
import keras
import tensorflow as tf

class Penalty(keras.Layer):
    def call(self, x):
        self.add_loss(0.1 * keras.ops.mean(x**2))
        return x

class Taped(keras.Model):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            guess = self(x, training=True)
            loss = {loss}
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
        {update}
        return {{metric.name: metric.result() for metric in self.metrics}} | {more}

def build(spec):
    x = keras.Input(spec.input_shape)
    model = {kind}(x, keras.layers.Dense(1)(Penalty()(keras.layers.Dense(4)(x))))
    model.compile(keras.optimizers.SGD(0.05, global_clipnorm=1), "mse", metrics=["mae"])
    return model
"""
KERAS_3 = {
    "kind": "Taped",
    "loss": "self.compute_loss(y=y, y_pred=guess)",
    "update": "[each.update_state(*([loss] if each.name == 'loss' else [y, guess])) for each in self.metrics]",
    "more": "{}",
}
KERAS_2 = KERAS_3 | {
    "loss": "self.compiled_loss(y, guess, regularization_losses=self.losses)",
    "update": "self.compiled_metrics.update_state(y, guess)",
}
BY_HAND = KERAS_3 | {"loss": "tf.reduce_mean((y - guess) ** 2) + sum(self.losses)", "more": "{'loss': loss}"}
STEPS = {"Keras 3": KERAS_3, "Keras 2": KERAS_2, "a mean by hand": BY_HAND}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"))


def plan(table, parts):
    return table.plan(MODEL.format(**parts), steps=20, batch_size=32)


@pytest.fixture(scope="module")
def standard(table):
    return table.train(plan(table, KERAS_3 | {"kind": "keras.Model"}))


def reported(table, attempt, metric):
    (file,) = (table.bucket.root / layout.tensorboard(attempt.run) / "train").iterdir()
    events = (tf.compat.v1.Event.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(file)))
    return [value.simple_value for event in events for value in event.summary.value if value.tag == metric]


def assert_alike(table, attempt, standard):
    np.testing.assert_allclose(attempt.curves.train, standard.curves.train, rtol=1e-3)
    np.testing.assert_allclose(attempt.curves.validation, standard.curves.validation, rtol=1e-3)
    np.testing.assert_allclose(reported(table, attempt, "mae"), reported(table, standard, "mae"), rtol=1e-3)
    for ours, theirs in zip(attempt.weights, standard.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_an_added_loss_counts_in_validation(table, standard):
    model = table.model(plan(table, KERAS_3), standard.weights)
    x, y = table.examples("validation")
    expected = np.mean((model(x) - y) ** 2) + 0.1 * np.mean(model.layers[1](x) ** 2)
    assert min(loss for _, loss in standard.curves.validation) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("style", STEPS)
def test_a_tape_step_trains_and_reports_as_the_standard_step_does(table, standard, style):
    assert len(reported(table, standard, "mae")) == 20
    assert_alike(table, table.train(plan(table, STEPS[style])), standard)


@pytest.mark.slow
def test_four_replicas_change_neither_a_tape_step_nor_an_added_loss(table, standard):
    with new_process() as process:
        for parts in (*STEPS.values(), KERAS_3 | {"kind": "keras.Model"}):
            assert_alike(table, process.submit(table.train, plan(table, parts), replicas=4).result(), standard)
