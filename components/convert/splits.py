"""Which split an example belongs to: by its position, or by a hash that no other example can change."""

from collections.abc import Mapping
from functools import reduce
from itertools import starmap

import google_crc32c
import numpy as np
import pyarrow as pa

from tpuline.components.convert.binary import absent, checksums_of, numbers_of, texts_of
from tpuline.components.convert.rows.batch import folded
from tpuline.job.data import Split, Splits


def split_by_position(total: int, shares: Splits) -> dict[Split, range]:
    """The newest part is the test split."""
    # Rounding first keeps the error of floats from moving a cut.
    first, second = (int(round(total * (1 - share), 6)) for share in (shares.validation + shares.test, shares.test))
    return {"train": range(first), "validation": range(first, second), "test": range(second, total)}


def split_by_hash(key: Mapping[str, pa.Array], shares: Splits) -> np.ndarray:
    """Each row's index into SPLITS. The lowest hashes are the test split.

    Changing this function moves examples out of the test split of every model that users have trained.
    """
    # A sum ignores the columns' order, and a column that is added empty.
    hashes = _mixed(reduce(np.add, starmap(_hashes, key.items())))
    share = (hashes >> 11) * 2.0**-53
    return (share < shares.test).astype(np.uint8) + (share < shares.test + shares.validation)


def _hashes(name: str, values: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(values.type):
        texts, chosen = texts_of(values)
        bits = checksums_of(texts).astype(np.uint64).take(chosen)
    else:
        # As floats, so that 3 is the same once its column has gained a fraction. Adding zero makes -0.0 plain.
        bits = (numbers_of(values) + 0.0).view(np.uint64)
    hashes = _mixed(bits + np.uint64(google_crc32c.value(folded(name).encode()) * 0x9E3779B1))
    if values.null_count:
        hashes[absent(values)] = 0
    return hashes


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, in place."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> 31
    return bits
