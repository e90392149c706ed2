import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tpuline
from support import zoo
from support.recorded import two_lstms
from tpuline.models.layers.rnn import HoistedLSTM, HoistedSimpleRNN

PAIRS = pytest.mark.parametrize(
    ("stock", "hoisted"), [(layers.SimpleRNN, HoistedSimpleRNN), (layers.LSTM, HoistedLSTM)], ids=["rnn", "lstm"]
)


def normal(*shape):
    return tf.constant(np.random.default_rng(shape).normal(size=shape), tf.float32)


def twins(stock, hoisted, **options):
    pair = [kind(4, bias_initializer="glorot_uniform", seed=1, **options) for kind in (stock, hoisted)]
    for layer in pair:
        layer.build((3, None, 2))
    pair[1].set_weights(pair[0].get_weights())
    return pair


def outputs_and_gradients(layer, x, states=None, **call):
    sources = [x, *(states or []), *(weight.value for weight in layer.trainable_weights)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = [tf.cast(each, tf.float32) for each in keras.tree.flatten(layer(x, initial_state=states, **call))]
        loss = sum(tf.reduce_sum(output * normal(*output.shape)) for output in outputs)
    return [*outputs, *tape.gradient(loss, sources)]


def assert_same(found, expected, tolerance=1e-5):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance, rtol=tolerance)


@PAIRS
@pytest.mark.parametrize(("training", "window"), [(True, 7), (True, 17), (False, 17)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_sequences": True, "return_state": True},
        {"return_sequences": True, "go_backwards": True},
        {"activation": "relu", "use_bias": False},
        {"dropout": 0.5},
        {"recurrent_dropout": 0.5},
        {"unroll": True},
    ],
    ids=str,
)
def test_outputs_and_gradients_are_those_of_keras(stock, hoisted, options, training, window):
    expected, found = (
        outputs_and_gradients(layer, normal(3, window, 2), training=training)
        for layer in twins(stock, hoisted, **options)
    )
    assert_same(found, expected)


@PAIRS
@pytest.mark.parametrize("window", [1, 7, 20])
def test_they_are_the_same_from_a_given_state_when_compiled(stock, hoisted, window):
    states = [normal(3, 4), -normal(3, 4)][: 2 if stock is layers.LSTM else 1]
    original, ours = twins(stock, hoisted, return_sequences=True, return_state=True)
    compiled = tf.function(lambda x, states: outputs_and_gradients(ours, x, states, training=True), jit_compile=True)

    x = normal(3, window, 2)
    assert_same(compiled(x, states), outputs_and_gradients(original, x, states, training=True))


@PAIRS
def test_keras_leaves_the_time_loop_to_them(stock, hoisted):
    """If it stopped calling `inner_loop`, every comparison here would still pass."""

    class Silent(hoisted):
        def gates(self, z, states):
            return [0 * state for state in states]

    assert not np.any(Silent(4)(normal(3, 7, 2)))


@PAIRS
def test_a_mask_is_honoured(stock, hoisted):
    mask = tf.sequence_mask([7, 3, 1])
    expected, found = (
        outputs_and_gradients(layer, normal(3, 7, 2), mask=mask, training=True) for layer in twins(stock, hoisted)
    )
    assert_same(found, expected)


@PAIRS
def test_a_stateful_layer_carries_its_state_to_the_next_call(stock, hoisted):
    expected, found = ([layer(normal(3, 7, 2)) for _ in range(2)] for layer in twins(stock, hoisted, stateful=True))
    assert_same(found, expected)


@PAIRS
def test_bfloat16_gives_the_same_to_its_own_precision(stock, hoisted):
    expected, found = (
        outputs_and_gradients(layer, normal(3, 7, 2), training=True)
        for layer in twins(stock, hoisted, dtype="mixed_bfloat16")
    )
    assert_same(found, expected, 0.06)


@PAIRS
def test_a_saved_model_loads_as_the_layer_of_keras(stock, hoisted, tmp_path):
    model = zoo.chain((7, 2), hoisted(4))
    model.save(tmp_path / "model.keras")

    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert b"tpuline" not in zipfile.ZipFile(tmp_path / "model.keras").read("config.json")
    assert type(loaded.layers[0]) is stock
    assert_same([loaded(normal(3, 7, 2))], [model(normal(3, 7, 2))])


@pytest.mark.libtpu
def test_two_lstms_of_512_units_need_at_most_two_fifths_of_the_temporary_memory():
    stock, hoisted = (tpuline.check(two_lstms(kind), batch_size=128) for kind in (layers.LSTM, HoistedLSTM))

    assert hoisted.temporary_bytes <= 0.4 * stock.temporary_bytes
    gates = hoisted.tensors[0]
    assert gates.bytes == 4 * 100 * 128 * (4 * 512)
    assert "(LSTM)" in gates.where
