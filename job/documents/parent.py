"""The version that a warm start begins with, as the manifest of its child describes it."""

from typing import Literal

from tpuline.job.base import Part


class Growth(Part):
    """How new categories lengthen an axis of a weight. It is made of blocks, and each gets its new rows at its end."""

    blocks: list[tuple[int, int]]
    """Each one's length in the parent, and now."""
    fill: Literal["zeros", "first", "mean"]
    """What a new row starts as: nothing, as an unknown value's in a one-hot input; the unknown's row; or the mean."""

    @property
    def lengths(self) -> tuple[int, int]:
        return sum(old for old, _ in self.blocks), sum(new for _, new in self.blocks)


class Parent(Part):
    version: int
    run: str
    """It has the weights."""
    shapes: dict[str, tuple[int, ...]]
    """Of those, by path."""
    growths: list[Growth] = []
    """Those of the inputs come first."""
    difference: str = ""
    """How the data differs, if in a way that would give the weights another meaning."""
