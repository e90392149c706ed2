"""Sources of devices that a check takes for a TPU's. The compiler's process imports them."""

import os
from dataclasses import replace

from tpuline.components.check.memory.xla.devices import stand_ins

CRAMPED_BYTES = 2**20


def cramped(tpu, count):
    return replace(stand_ins(tpu, count), limit=CRAMPED_BYTES)


def refusing(tpu, count):
    """XLA answers INVALID_ARGUMENT."""
    return replace(stand_ins(tpu, count), options={"no_such_option": 1})


def aborting(tpu, count):
    os.write(2, b"F0101 00:00:00.0 1 shape.cc:1] Check failed: tiles\n")
    os.abort()
