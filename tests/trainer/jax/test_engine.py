"""The JAX engine on eight virtual devices, in a process of its own, and on two hosts, in two more."""

import json
import socket

import numpy as np
import pytest

from support.datasets import picture
from support.training import Trainable, new_process, numbers

NOISY = """
    import keras
    from keras import layers

    def build(spec, noise=True):
        noisy = [layers.BatchNormalization(), layers.Dropout(0.3)] if noise else []
        block = keras.Sequential([layers.Dense(64, "tanh", activity_regularizer=keras.regularizers.L2(1e-3)), *noisy])
        hidden = layers.Dense(32, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
        model = keras.Sequential([keras.Input(spec.input_shape), block, hidden, layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.05, momentum=0.9, global_clipnorm=0.5), "mse", metrics=["mae"])
        return model
"""
PLAIN = NOISY.replace("noise=True", "noise=False")
LARGE = """
    import keras

    def build(spec):
        model = keras.Sequential([*(keras.layers.Dense(512, "tanh") for _ in range(2)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.01, use_ema=True, ema_momentum=0.5), "mse")
        return model
"""
OWN_STEP = """
    import keras

    class Own(keras.Sequential):
        def train_step(self, state, data):
            logs, state = super().train_step(state, (data[0], -data[1]))
            return logs, state

    def build(spec):
        model = Own([keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.2), "mse")
        return model
"""
RECURRENT = """
    import keras
    from tpuline.models.layers import rnn

    def build(spec):
        lstm, simple = {}
        layers = [lstm(4, return_sequences=True), simple(4, return_sequences=True)]
        model = keras.Sequential([keras.layers.Embedding(spec.outputs, 4), *layers, keras.layers.Dense(spec.outputs)])
        model.compile(keras.optimizers.SGD(1.0), **spec.objective())
        return model
"""
RUN = {"steps": 24, "batch_size": 32, "validate_every": 8}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"), rows=300)


@pytest.fixture(scope="module")
def on_jax(table):
    with new_process("jax") as process:

        def train(plan, data=table, replicas=8, **options):
            return process.submit(data.train, plan, replicas=replicas, **options).result()

        train(table.plan(PLAIN, engine="jax", steps=1))  # The first run fixes how many devices there are.
        yield train


@pytest.fixture(scope="module")
def on_one(table, on_jax):
    return on_jax(table.plan(NOISY, engine="jax", **RUN), replicas=1)


def on_two_hosts(table, plan, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"addresses": ["127.0.0.1"] * 2, "port": free.getsockname()[1], "replicas": 4}
    with new_process("jax") as first, new_process("jax") as second:
        hosts = [
            host.submit(table.train, plan, worker=at, **place, **options) for at, host in enumerate((first, second))
        ]
        return [host.result() for host in hosts]


def assert_close(one, other):
    np.testing.assert_allclose(one.curves.train, other.curves.train, rtol=1e-4)
    np.testing.assert_allclose(one.curves.validation, other.curves.validation, rtol=1e-4)
    for ours, theirs in zip(one.weights, other.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def parts_in(checkpoint, host):
    entries = json.loads((checkpoint / f"host-{host}" / "contents.json").read_text())["entries"]
    return {(entry["path"], str(entry["box"])): np.prod([b - a for a, b in entry["box"]]) for entry in entries}


@pytest.mark.parametrize(
    "settings", [{"shard": "none"}, {"shard": "weights"}, {"shard": "weights", "remat": True}], ids=str
)
def test_eight_devices_give_the_weights_of_one_with_dropout_and_batch_normalization(table, on_jax, on_one, settings):
    eight = on_jax(table.plan(NOISY, **RUN, **settings))
    assert (on_one.progress.replicas, eight.progress.replicas, eight.progress.engine) == (1, 8, "jax")
    assert on_one.curves.validation[-1][1] < on_one.curves.train[0][1] / 3
    assert_close(eight, on_one)


def test_large_weights_are_made_in_parts_with_the_values_of_the_whole(table, on_jax):
    plan = table.plan(LARGE, shard="weights", checkpoint_steps=24, **RUN)
    sharded = on_jax(plan)
    assert_close(sharded, on_jax(table.plan(LARGE, engine="jax", **RUN), replicas=1))
    assert max(parts_in(table.newest_checkpoint(sharded.run), 0).values()) == 512 * 512 / 8
    # What is published is the moving average, which is what was validated.
    x, y = table.examples("validation")
    loss = np.mean((table.model(table.plan(LARGE), sharded.weights)(x) - y) ** 2)
    assert min(loss for _, loss in sharded.curves.validation) == pytest.approx(loss, rel=1e-4)


def test_four_micro_batches_equal_the_whole_batch(table, on_jax):
    whole, parts = (on_jax(table.plan(PLAIN, shard="weights", accumulate=count, **RUN)) for count in (1, 4))
    assert_close(parts, whole)


def test_three_preemptions_end_bit_for_bit_as_an_unbroken_run(table, on_jax):
    plan = table.plan(NOISY, shard="weights", accumulate=2, checkpoint_steps=5, **RUN)
    attempts = [on_jax(plan, run="thrice", preempt_at=step) for step in (7, 13, 22, None)]
    assert [attempt.progress.first_step for attempt in attempts] == [0, 5, 10, 20]
    assert attempts[-1].same_as(on_jax(plan))


def test_a_damaged_part_sends_the_run_back_to_the_checkpoint_before(table, on_jax):
    plan = table.plan(PLAIN, shard="weights", checkpoint_steps=10, **RUN)
    whole = on_jax(plan)
    max(
        (file for file in table.newest_checkpoint(whole.run).glob("*/orbax/**/*") if file.is_file()),
        key=lambda file: file.stat().st_size,
    ).write_bytes(b"cut")
    again = on_jax(plan, run=whole.run)
    assert (again.progress.first_step, again.same_as(whole)) == (10, True)
    assert "step 20 was passed over: it is damaged" in again.progress.warnings[0]


def test_two_hosts_give_the_weights_of_one_device_and_their_checkpoint_restores_on_another_mesh(table, on_jax, on_one):
    plan = table.plan(NOISY, shard="weights", checkpoint_steps=10, **RUN)
    first, second = on_two_hosts(table, plan, run="slice")
    assert (first.progress.replicas, second.progress.phase) == (4, "finished")
    assert_close(first, on_one)

    parts = [parts_in(table.newest_checkpoint("slice"), host) for host in (0, 1)]
    assert not parts[0].keys() & parts[1].keys()
    assert sum(parts[0].values()) == pytest.approx(sum(parts[1].values()), rel=0.2)
    for replicas in (1, 8):
        resumed = on_jax(plan, run="slice", replicas=replicas)
        assert resumed.progress.first_step == 20
        assert_close(resumed, on_one)


def test_a_step_in_the_manner_of_keras_on_jax_is_used(table, on_jax):
    kernel, _ = on_jax(table.plan(OWN_STEP, engine="jax", steps=20, batch_size=32, validate_every=20)).weights
    assert np.sign(kernel[:, 0]).tolist() == [-1, 1, -1]


def test_the_gan_trains_both_its_networks_as_on_one_device(tmp_path, on_jax):
    for number in range(40):
        (tmp_path / "images").mkdir(exist_ok=True)
        (tmp_path / "images" / f"{number}.png").write_bytes(picture(number, size=(8, 8)))
    images = Trainable(tmp_path, tmp_path / "images", "images")
    gan = {"recipe": "dcgan", "options": {"filters": 2, "latent": 4}}
    settings = {"engine": "jax", "batch_size": 16, "augment": {"flip": True, "rotate": 10}}
    early, one = (on_jax(images.plan(gan, steps=steps, **settings), images, replicas=1) for steps in (1, 4))
    assert all((before != after).any() for before, after in zip(early.weights, one.weights, strict=True))
    np.testing.assert_allclose(
        on_jax(images.plan(gan, steps=4, **settings), images).curves.train, one.curves.train, rtol=1e-3
    )


@pytest.mark.parametrize("window", [5, 20])
def test_the_hoisted_layers_train_as_those_of_keras_do(tmp_path, on_jax, window):
    (tmp_path / "text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 60)
    text = Trainable(tmp_path, tmp_path / "text.txt", "text", window=window)
    kinds = ("rnn.HoistedLSTM, rnn.HoistedSimpleRNN", "keras.layers.LSTM, keras.layers.SimpleRNN")
    plans = (text.plan(RECURRENT.format(pair), engine="jax", steps=6, batch_size=8) for pair in kinds)
    assert_close(*(on_jax(plan, text, replicas=1) for plan in plans))
