"""The same plays as the `shakespeare` example."""

from tpuline.examples.shakespeare.prepare import prepare

__all__ = ["prepare"]
