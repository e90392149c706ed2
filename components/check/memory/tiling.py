"""From what XLA's compiler for the CPU has planned to an estimate for a TPU, which keeps each array in whole tiles."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

from tpuline.components.check.memory import hlo
from tpuline.components.check.memory.compilation import Compilation
from tpuline.components.check.memory.liveness import temporary_bytes

LANES, SUBLANES = 128, 8


def as_on_device(compiled: Compilation, tiled: bool) -> Compilation:
    """A GPU or a CPU has no tiles."""
    module = hlo.parse(compiled.program)
    held = hlo.held_shapes(module)
    for _, shape in (*held, *hlo.made_shapes(module)) if tiled else ():
        _tile(shape)
    temporary = temporary_bytes(module)
    needed = sum(hlo.padded_bytes(shape) for _, shape in held) + temporary
    return replace(compiled, needed=needed, temporary=temporary, allotted=0, program=module.SerializeToString())


def _tile(shape: Any) -> None:
    order, tile = least_padded(tuple(shape.dimensions))
    shape.layout.minor_to_major[:] = order
    shape.layout.tiles.add(dimensions=tile)


@functools.cache
def least_padded(sizes: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes, innermost first, and the tile. A TPU's compiler is free to put any two axes in a tile."""
    if len(sizes) < 2:
        return tuple(range(len(sizes))), (LANES,)

    def rows(axis: int) -> int:
        """A short axis gets a tile of 1, 2 or 4 rows."""
        return min(SUBLANES, 2 ** (sizes[axis] - 1).bit_length())

    def growth(axes: tuple[int, int]) -> float:
        return math.prod(
            -sizes[axis] % tile / sizes[axis] + 1 for axis, tile in zip(axes, (LANES, rows(axes[1])), strict=True)
        )

    inner = min(itertools.permutations(reversed(range(len(sizes))), 2), key=growth)
    return (*inner, *(axis for axis in range(len(sizes)) if axis not in inner)), (rows(inner[1]), LANES)
