"""Which split an example belongs to: by its position, or by a hash that no other example can change."""

from collections.abc import Mapping
from functools import reduce
from itertools import starmap

import google_crc32c
import numpy as np
import pyarrow as pa

from tpuline.data.arrays import absent, checksums_of, numbers_of, texts_of
from tpuline.job.data import Split, Splits


def split_by_position(
    total: int, sizes: Splits, given: Mapping[Split, int] | None = None, least: int = 0
) -> dict[Split, range]:
    """The newest part is the test split. A size is a number of rows, or a share that gets at least `least`.

    `given` has the rows of the splits with a source of their own. Shares are of the other rows.
    """
    rest, shares = total - sum((given or {}).values()), [size * (size < 1) for size in sizes.shares.values()]
    # Rounding first keeps the error of floats from moving a cut.
    first, second = (int(round(rest * (1 - share), 6)) for share in (sum(shares), shares[1]))
    rows = {
        split: max(part, least) if 0 < size < 1 else int(size)
        for (split, size), part in zip(sizes.shares.items(), (second - first, rest - second), strict=True)
    } | dict(given or {})
    first, second = max(0, total - rows["validation"] - rows["test"]), max(0, total - rows["test"])
    return {"train": range(first), "validation": range(first, second), "test": range(second, total)}


def split_by_hash(key: Mapping[str, pa.Array], shares: Splits, given: np.ndarray | int = 0) -> np.ndarray:
    """Each row's index into SPLITS. The lowest hashes are the test split. Rows `given` as held out stay so.

    Changing this function moves examples out of the test split of every model that users have trained.
    """
    share = (row_hashes(key) >> 11) * 2.0**-53
    cut = (share < shares.test).astype(np.uint8) + (share < shares.test + shares.validation)
    return np.where(given, given, cut).astype(np.uint8)


def row_hashes(key: Mapping[str, pa.Array]) -> np.ndarray:
    # A sum ignores the columns' order, and a column that is added empty.
    return mixed(reduce(np.add, starmap(_hashes, key.items())))


def _hashes(name: str, values: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(values.type):
        texts, chosen = texts_of(values)
        bits = checksums_of(texts).astype(np.uint64).take(chosen)
    else:
        # As floats, so that 3 is the same once its column has gained a fraction. Adding zero makes -0.0 plain.
        bits = (numbers_of(values) + 0.0).view(np.uint64)
    spelling = " ".join(name.replace("_", " ").casefold().split())
    hashes = mixed(bits + np.uint64(google_crc32c.value(spelling.encode()) * 0x9E3779B1))
    if values.null_count:
        hashes[absent(values)] = 0
    return hashes


def mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, in place."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> 31
    return bits
