import keras
import numpy as np
import pytest
from keras import layers

import tpuline
from support import zoo
from tpuline.models.layers.rnn import HoistedLSTM, HoistedSimpleRNN

X = np.random.default_rng(0).normal(size=(3, 6, 2)).astype("float32")


def stacked():
    both_ways = layers.Bidirectional(layers.LSTM(3, return_sequences=True))
    return zoo.chain((None, 2), both_ways, layers.GRU(3, return_sequences=True), layers.SimpleRNN(3)), X


def masked():
    tokens = np.array([[1, 2, 3, 0, 0, 0], [4, 4, 4, 4, 4, 4]])
    return zoo.chain((None,), layers.Embedding(5, 3, mask_zero=True), layers.LSTM(3), dtype="int32"), tokens


def nested():
    inner = zoo.chain((None, 2), layers.LSTM(3))
    return zoo.chain((None, 2), layers.Lambda(lambda x: x * 2), inner, layers.Dense(1)), X


def shared_with_a_state():
    series, start = keras.Input((None, 2), name="series"), keras.Input((3,), name="start")
    rnn = layers.SimpleRNN(3)
    outputs = rnn(series, initial_state=rnn(series * 2, initial_state=start))
    return zoo.functional({"series": series, "start": start}, outputs), {"series": X, "start": X[:, :3, 0]}


class Scale(keras.Layer):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def build(self, shape):
        self.scale = self.add_weight((shape[-1],))

    def call(self, x):
        return keras.activations.get(self.function)(x) * self.scale


def with_a_layer_of_ones_own():
    return zoo.chain((None, 2), Scale("tanh"), layers.SimpleRNN(3)), X


def with_an_adapted_vocabulary():
    lookup, tokens = layers.IntegerLookup(), np.array([[10, 20, 30, 30, 20, 99]])
    lookup.adapt(tokens[:, :5])
    return zoo.chain((None,), lookup, layers.Embedding(4, 2), layers.LSTM(3), dtype="int64"), tokens


def with_a_time_axis_in_a_reshape():
    return zoo.chain((None, 2), layers.Reshape((-1, 2)), layers.TimeDistributed(layers.Dense(2)), layers.LSTM(3)), X


def with_normalisation():
    scale = layers.Normalization()
    scale.adapt(X * 5 + 3)
    return zoo.chain((None, 2), scale, layers.LSTM(3)), X


@pytest.mark.parametrize(
    "build",
    [
        stacked,
        masked,
        nested,
        shared_with_a_state,
        with_a_layer_of_ones_own,
        with_an_adapted_vocabulary,
        with_a_time_axis_in_a_reshape,
        with_normalisation,
    ],
)
def test_predictions_are_equal_and_every_recurrent_layer_is_hoisted(build):
    model, x = build()

    static = tpuline.make_static(model, window=6)

    np.testing.assert_allclose(static(x), model(x), atol=1e-5)
    assert all(None not in tensor.shape[1:] for tensor in static.inputs)
    assert not {type(layer) for layer in static._flatten_layers()} & {layers.LSTM, layers.SimpleRNN}
    assert not {type(layer) for layer in model._flatten_layers()} & {HoistedLSTM, HoistedSimpleRNN}


def test_it_trains_as_the_original_would_and_leaves_that_alone():
    model = zoo.chain((None, 2), layers.Dense(2, trainable=False), layers.SimpleRNN(1), metrics=["mae"])
    static, before, y = tpuline.make_static(model, window=6), model.get_weights(), np.ones((3, 1))

    figures = static.train_on_batch(X, y)

    assert all(map(np.array_equal, before, model.get_weights()))
    assert figures == pytest.approx(model.train_on_batch(X, y), abs=1e-5)
    for ours, theirs in zip(static.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "window", "message"),
    [((None, 2), None, "Give one"), ((None, 2), 0, "1 or more"), ((None, 2), 2.5, "1 or more"), ((4, 2), 6, "Omit")],
)
def test_a_window_that_cannot_work_names_the_fix(shape, window, message):
    with pytest.raises(tpuline.BadInput, match=message):
        tpuline.make_static(zoo.chain(shape, layers.SimpleRNN(1)), window=window)


def test_a_model_with_no_input_is_told_what_to_do():
    with pytest.raises(tpuline.BadInput, match="begins with an Input"):
        tpuline.make_static(keras.Sequential([layers.SimpleRNN(1)]), window=6)


def test_a_layer_that_cannot_be_copied_is_named():
    model = zoo.chain((None, 2), Scale(lambda x: x, name="scale"), layers.SimpleRNN(1))
    with pytest.raises(tpuline.BadInput, match="'scale' cannot be copied"):
        tpuline.make_static(model, window=6)
