"""Models of many kinds, for the check to judge. Nothing here says which of them a TPU takes."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

MODELS = {}
CLASSES = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def model(build):
    MODELS[build.__name__] = build
    return build


def chain(shape, *parts, dtype="float32", loss="mse", optimizer="sgd", **options):
    built = keras.Sequential([keras.Input(shape, dtype=dtype, name="features"), *parts])
    built.compile(optimizer, loss, **options)
    return built


def functional(inputs, outputs, loss="mse", optimizer="sgd"):
    built = keras.Model(inputs, outputs)
    built.compile(optimizer, loss)
    return built


class Apply(keras.Layer):
    """Runs a function that keeps its input's shape."""

    def __init__(self, function):
        super().__init__(name="custom")
        self.function = function

    def call(self, x):
        return tf.ensure_shape(self.function(x), x.shape)

    def compute_output_shape(self, shape):
        return shape


def around(function):
    """The function between two dense layers, so that its gradient is needed too."""
    return chain((4,), layers.Dense(4), Apply(function), layers.Dense(1))


@model
def resnet50():
    built = keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=10)
    built.compile("sgd", "sparse_categorical_crossentropy")
    return built


@model
def u_net():
    inputs = keras.Input((16, 16, 1))
    skip = layers.Conv2D(8, 3, padding="same", activation="relu")(inputs)
    middle = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D()(skip))
    bottom = layers.Conv2D(16, 3, padding="same", activation="relu")(layers.MaxPooling2D()(middle))
    x = layers.Concatenate()([layers.Conv2DTranspose(8, 2, 2)(bottom), middle])
    x = layers.Concatenate()([layers.UpSampling2D()(x), skip])
    return functional(inputs, layers.Conv2D(3, 1)(x), CLASSES)


@model
def transformer():
    tokens = keras.Input((8,), dtype="int32")
    x = layers.Embedding(20, 16)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    return functional(tokens, layers.Dense(20)(x), CLASSES)


@model
def normalised_with_dropout():
    return chain((4,), layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5), optimizer="adamw")


@model
def simple_rnn():
    return chain((8, 1), layers.SimpleRNN(8), layers.Dense(1))


@model
def lstm_of_ten_steps():
    return chain((10, 2), layers.LSTM(8), layers.Dense(1))


@model
def lstm_of_any_length():
    return chain((None, 2), layers.LSTM(8, name="memory"), layers.Dense(1))


class Cut(keras.Layer):
    def call(self, x):
        return x[:, : tf.cast(tf.reduce_max(x), tf.int32)]


@model
def lstm_cut_by_a_value():
    return chain((10, 2), Cut(name="cut"), layers.LSTM(8, name="memory"), layers.Dense(1))


@model
def unrolled_lstm_cut_by_a_value():
    class KeepingItsWord(Cut):
        def compute_output_shape(self, shape):
            return shape

    return chain((10, 2), KeepingItsWord(), layers.LSTM(8, unroll=True, name="memory"), layers.Dense(1))


@model
def masked_bidirectional_gru():
    return chain((6,), layers.Embedding(9, 4, mask_zero=True), layers.Bidirectional(layers.GRU(4)), dtype="int32")


@model
def loop_with_no_bound():
    return around(lambda x: tf.while_loop(lambda x: tf.reduce_sum(x) > 1, lambda x: [tf.tanh(x) / 2], [x])[0])


@model
def loop_with_a_bound():
    def shrink(x):
        return tf.while_loop(lambda x: tf.reduce_sum(x) > 1, lambda x: [tf.tanh(x) / 2], [x], maximum_iterations=5)[0]

    return around(shrink)


@model
def branch_in_the_graph():
    return around(lambda x: ops.cond(ops.sum(x) > 0, lambda: x, lambda: -x))


@model
def branch_in_python():
    return around(lambda x: x if ops.sum(x) > 0 else -x)


@model
def numpy_on_a_tensor():
    return around(lambda x: np.tanh(x.numpy()))


@model
def shape_from_a_value():
    return around(lambda x: x + tf.reduce_sum(tf.eye(tf.cast(x[0, 0], tf.int32))))


@model
def rows_picked_by_value():
    return around(lambda x: x + tf.reduce_sum(tf.boolean_mask(x, x > 0)))


@model
def string_input():
    words = layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=4)
    return chain((1,), words, layers.Embedding(4, 2), dtype="string")


@model
def strings_inside():
    return around(lambda x: x + tf.cast(tf.strings.length(tf.as_string(x)), tf.float32))


@model
def lookup_table():
    lookup = layers.IntegerLookup(vocabulary=[10, 20], name="lookup")
    return chain((1,), lookup, layers.Embedding(3, 2), dtype="int64")


@model
def callback_in_a_layer():
    return around(lambda x: tf.py_function(lambda x: x, [x], tf.float32))


@model
def callback_in_the_loss():
    def weighed(y, predicted):
        return tf.ensure_shape(tf.numpy_function(np.abs, [y], tf.float32), y.shape) * predicted

    return chain((4,), layers.Dense(1), loss=weighed)


@model
def callback_in_a_metric():
    def median(y, predicted):
        return tf.ensure_shape(tf.numpy_function(np.median, [predicted], tf.float32), [])

    return chain((4,), layers.Dense(1), metrics=[median])


@model
def printing():
    return around(lambda x: (tf.print(x), x)[1])


@model
def determinant():
    return around(lambda x: x * tf.linalg.det(tf.matmul(x, x, transpose_a=True)))


@model
def sparse_product():
    return around(lambda x: tf.sparse.sparse_dense_matmul(tf.sparse.eye(x.shape[0]), x))


@model
def random_rotation():
    return chain((8, 8, 3), layers.RandomRotation(0.1, name="turn"), layers.Flatten(), layers.Dense(1))


@model
def random_flip():
    return chain((8, 8, 3), layers.RandomFlip(), layers.Flatten(), layers.Dense(1))


@model
def uint8_pixels():
    return chain((4, 4, 3), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(1), dtype="uint8")


@model
def float64_weights():
    return chain((4,), layers.Dense(1, dtype="float64", name="precise"))


@model
def complex128_values():
    return around(lambda x: tf.cast(tf.abs(tf.exp(tf.cast(x, tf.complex128) * 1j + 1)), tf.float32))


@model
def bfloat16_to_the_end():
    return chain((4,), layers.Dense(3, dtype="mixed_bfloat16", name="logits"), loss=CLASSES)


@model
def grouped_convolution():
    return chain((8, 8, 4), layers.Conv2D(4, 3, groups=2), layers.DepthwiseConv2D(3))


@model
def two_inputs_and_two_outputs():
    inputs = {name: keras.Input((3,), name=name) for name in ("left", "right")}
    joined = layers.Concatenate()(list(inputs.values()))
    return functional(inputs, [layers.Dense(1)(joined), layers.Dense(3)(joined)], ["mse", CLASSES])


@model
def one_dense_layer():
    return chain((4,), layers.Dense(1))


@model
def vast_activations():
    return chain((2**25, 1), layers.Dense(2048, "relu"), layers.Dense(2048), layers.Dense(2048))
