"""The same digits as the `digits` example."""

from tpuline.examples.digits.prepare import prepare

__all__ = ["prepare"]
