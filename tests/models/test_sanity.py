"""Models that would train with no error and then mislead, and their sound neighbours."""

import os
import subprocess
import sys

import keras
import pytest
from keras import layers, losses, ops

from tpuline.job.problem import Refusal
from tpuline.models.sanity.objective import check_objective
from tpuline.models.sanity.outputs import check_outputs
from tpuline.models.spec import Field, Spec


def spec(x, y=None):
    return Spec({"input": x}, {"target": y} if y else {}, "any", dict)


NUMBER = spec(Field((3,)), Field((1,)))
SERIES = spec(Field((5, 1)), Field((1,)))
TWO, THREE = (spec(Field((3,)), Field((), "int32", classes)) for classes in (2, 3))
TEXT = spec(Field((6,), "int32", 7), Field((6,), "int32", 7))
IMAGES = spec(Field((4, 4, 1), pixels=True), Field((), "int32", 3))
UNLABELLED = spec(Field((3,)))

SPARSE, BINARY = "sparse_categorical_crossentropy", "binary_crossentropy"
LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)
BINARY_LOGITS = losses.BinaryCrossentropy(from_logits=True)


def checked(spec, parts, loss, *metrics):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(spec.input_shape, 8, spec.input_dtype), *parts])
    model.compile("sgd", loss, metrics=list(metrics))
    check_objective(model, spec, spec.batch(keras.KerasTensor, 8)[0])
    return [str(warning) for warning in check_outputs(model, spec)]


def dense(units, activation=None):
    return [layers.Dense(4, "relu"), layers.Dense(units, activation, name="last")]


def after(*first):
    return [*first, layers.Flatten(), layers.Dense(3)]


class Counter(keras.Layer):
    def build(self, shape):
        self.total = self.add_weight((), "zeros", trainable=False, name="total")

    def call(self, x):
        self.total.assign_add(ops.mean(x * x))
        return x + self.total


def own_one_hot(y, guess):
    return -ops.sum(y * ops.log(guess), axis=-1)


class AlwaysTraining(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.norm, self.out = layers.Dense(4), layers.BatchNormalization(name="norm"), layers.Dense(1)

    def call(self, x):
        return self.out(self.norm(self.hidden(x), training=True))


class Squared(keras.Model):
    def __init__(self):
        super().__init__()
        self.square, self.out = layers.Lambda(ops.square, name="square"), layers.Dense(1)

    def call(self, x):
        return self.square(self.out(x))


REFUSED = {
    "one-hot loss": (lambda: (THREE, dense(3, "softmax"), "categorical_crossentropy"), f"class indices.*{SPARSE}"),
    "one-hot loss object": (
        lambda: (TWO, dense(2), losses.CategoricalFocalCrossentropy(from_logits=True)),
        "one-hot targets",
    ),
    "own one-hot loss": (lambda: (THREE, dense(3, "softmax"), own_one_hot), "'own_one_hot'.*one-hot targets"),
    "one-hot loss on text": (
        lambda: (TEXT, [layers.Embedding(7, 7), layers.Softmax()], "categorical_crossentropy"),
        "from 0 to 6",
    ),
    "one-hot metric": (lambda: (THREE, dense(3), LOGITS, "categorical_accuracy"), "'categorical_accuracy'.*Sparse"),
    "binary loss for three": (lambda: (THREE, dense(3, "softmax"), BINARY), f"3 classes.*{SPARSE}"),
    "sparse loss for one unit": (lambda: (TWO, dense(1, "sigmoid"), SPARSE), BINARY),
    "softmax of one": (lambda: (TWO, dense(1, "softmax"), BINARY), "'last'.*always 1.*sigmoid"),
    "softmax layer of one": (lambda: (NUMBER, [*dense(1), layers.Softmax()], "mse"), "Softmax.*always 1"),
    "logits as probabilities": (lambda: (THREE, dense(3), SPARSE), "'last'.*from_logits=True.*softmax"),
    "one logit as a probability": (lambda: (TWO, dense(1), BINARY), "Binary.*from_logits=True.*sigmoid"),
    "relu as probabilities": (lambda: (THREE, dense(3, "relu"), SPARSE), "from_logits=True"),
    "probabilities as logits": (lambda: (THREE, dense(3, "softmax"), LOGITS), "softmax is applied twice"),
    "cross-entropy of a number": (lambda: (NUMBER, dense(1), BINARY), "'mse'"),
    "a target where none is": (lambda: (UNLABELLED, dense(3), "mse"), "add_loss"),
    "rescaled": (lambda: (IMAGES, after(layers.Rescaling(1 / 255, name="unit")), LOGITS), "'unit'.*from 0 to 1"),
    "rescaled and centred": (
        lambda: (IMAGES, after(layers.Lambda(lambda x: x / 127.5 - 1, name="centre")), LOGITS),
        "'centre'.*from 0 to 1",
    ),
    "rescaled inside a base": (
        lambda: (IMAGES, after(keras.Sequential([layers.Rescaling(1 / 255, name="inner")])), LOGITS),
        r"'inner'.*Rescaling\(255\)",
    ),
    "stateful": (lambda: (SERIES, [layers.GRU(2, stateful=True, name="memory"), *dense(1)], "mse"), "'memory'"),
    "stateful in a wrapper": (
        lambda: (SERIES, [layers.Bidirectional(layers.LSTM(2, stateful=True)), *dense(1)], "mse"),
        "Remove stateful=True",
    ),
    "never negative": (lambda: (NUMBER, dense(1, "relu"), "mse"), "'last'.*below 0, and the target is standardised"),
    "bounded": (lambda: (NUMBER, [*dense(1, "tanh"), layers.Flatten()], "mse"), "'last'.*below -1 or above 1,"),
    "never negative in a model of its own": (lambda: (NUMBER, [Squared()], "mse"), "'square'.*standardised"),
    "mixed rows": (
        lambda: (NUMBER, [layers.Lambda(lambda x: x - ops.mean(x, axis=0), name="centre"), *dense(1)], "mse"),
        "'centre'.*others in the batch",
    ),
    "summed down the batch": (
        lambda: (NUMBER, [*dense(1), layers.Lambda(lambda x: ops.cumsum(x + 1, axis=0), name="sum")], "mse"),
        "'sum'.*others in the batch",
    ),
    "always training": (lambda: (NUMBER, [AlwaysTraining()], "mse"), "'norm'.*others in the batch"),
    "own state": (lambda: (NUMBER, [Counter(), *dense(1)], "mse"), "total'.*keeps state"),
}
SOUND = {
    "softmax": lambda: (THREE, dense(3, "softmax"), SPARSE, "accuracy", "sparse_top_k_categorical_accuracy"),
    "logits": lambda: (THREE, dense(3), LOGITS, "accuracy"),
    "log-softmax": lambda: (THREE, dense(3, "log_softmax"), LOGITS),
    "sigmoid": lambda: (TWO, dense(1, "sigmoid"), BINARY, "accuracy", "auc"),
    "one logit": lambda: (TWO, dense(1), BINARY_LOGITS),
    "text": lambda: (TEXT, [layers.Embedding(7, 7)], LOGITS, "accuracy"),
    "noise and norms": lambda: (NUMBER, [layers.BatchNormalization(), layers.Dropout(0.5), *dense(1)], "huber", "mae"),
    "a bound that the target keeps within": lambda: (NUMBER, [*dense(1, "tanh"), layers.Rescaling(4)], "mse"),
    "small answers": lambda: (NUMBER, [*dense(1), layers.Rescaling(0.01)], "mse"),
    "pixels centred": lambda: (IMAGES, after(layers.Rescaling(2, -1)), LOGITS),
    "pixels scaled back": lambda: (IMAGES, after(layers.Rescaling(255), layers.Rescaling(1 / 255)), LOGITS),
}
DOUBTFUL = {
    "sigmoids for classes": (lambda: (THREE, dense(3, "sigmoid"), SPARSE), "do not add up to 1"),
}


@pytest.mark.filterwarnings("ignore:You are using a softmax")
@pytest.mark.parametrize("case", REFUSED)
def test_a_model_that_would_mislead_is_refused_with_the_place_and_the_fix(case):
    model, message = REFUSED[case]
    with pytest.raises(Refusal, match=message):
        checked(*model())


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_model_passes_with_no_warning(case):
    assert checked(*SOUND[case]()) == []


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubtful_model_passes_with_a_warning(case):
    model, words = DOUBTFUL[case]
    (warning,) = checked(*model())
    assert words in warning


@pytest.mark.slow
def test_the_findings_are_the_same_on_jax(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "-m",
        "not slow",
        __file__,
    ]
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
