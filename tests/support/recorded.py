"""What the docs and tests of release 0.1.0 record of libtpu's counts for a v5e core, with the model of each."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from keras import layers

import tpuline
from tpuline.models.layers.rnn import HoistedLSTM, HoistedSimpleRNN

from . import zoo

LIMIT = 15.75 * 2**30


@dataclass(frozen=True)
class Recorded:
    model: Callable
    batch: int
    field: str
    least: float
    most: float = math.inf

    def check(self):
        return tpuline.check(self.model(), batch_size=self.batch)

    def times_off(self, found):
        return max(self.least / found, found / self.most, 1)


def two_lstms(kind):
    stack = [layers.Embedding(65, 512), *(kind(512, return_sequences=True) for _ in range(2)), layers.Dense(65)]
    return zoo.chain((100,), *stack, dtype="int32", loss=zoo.CLASSES, optimizer="adam")


def long_rnn():
    """The compiler's peak was under the limit, and its arguments and temporaries together were over it."""
    return zoo.chain((8, 9), HoistedSimpleRNN(32), layers.Dense(1))


def odd_sizes():
    return zoo.chain((129, 129), layers.Dense(129, "relu"), layers.Dense(129))


def narrow():
    return zoo.chain((512, 128, 2), layers.Dense(2, "relu", name="narrow"))


def two_gib():
    wide = (layers.Dense(units, kernel_initializer="zeros") for units in (2**15, 2**14, 1))
    return zoo.chain((10,), *wide)


RECORDED = {
    "2 x 512 LSTM, Keras's": Recorded(lambda: two_lstms(layers.LSTM), 128, "temporary_bytes", 1737e6, 1737e6),
    "2 x 512 LSTM, hoisted": Recorded(lambda: two_lstms(HoistedLSTM), 128, "temporary_bytes", 608e6, 608e6),
    "SimpleRNN at the limit": Recorded(long_rnn, 5_183_218, "hbm_bytes", LIMIT, LIMIT),
    "a last axis of 2": Recorded(narrow, 256, "hbm_bytes", 2**27, 2**30),
    "axes of 129": Recorded(odd_sizes, 129, "hbm_bytes", 2 * 4 * 129 * 136 * 256),
    "2 GiB of weights": Recorded(two_gib, 2, "hbm_bytes", 2**31, LIMIT),
}
