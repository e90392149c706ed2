"""Keeps the digits of numbers that lie too close together for a record's 32-bit floats, as 1,700,000,020.5 does."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent, numbers_of
from tpuline.job.documents.manifest import REST

PROBE = 256
BLUR = 0.01
"""The share of the gap to the next number past which rounding does harm."""


def blurred(values: pa.Array) -> tuple[int, int]:
    """Of some distinct numbers: how many 32 bits would blur, and how many there are."""
    numbers = np.unique(numbers_of(values[:PROBE].drop_null()))
    errors = abs(numbers - numbers.astype(np.float32))[1:]
    return int(np.count_nonzero(errors > BLUR * np.diff(numbers))), len(errors)


def with_rests(columns: Mapping[str, pa.Array], precise: Collection[str]) -> dict[str, pa.Array]:
    """Each precise column is followed by what 32 bits leave of it. The two together hold 14 digits."""
    rests = {}
    for name in filter(columns.__contains__, precise):
        numbers = numbers_of(columns[name])
        rests[name + REST] = pa.array(numbers - numbers.astype(np.float32), mask=absent(columns[name]))
    return {**columns, **rests}
