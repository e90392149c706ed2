"""Python imports this when a user's script starts. It needs nothing but the standard library."""

import faulthandler
import functools
import importlib.machinery
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

RESOLVER_MODULE = "tensorflow.python.distribute.cluster_resolver.tpu.tpu_cluster_resolver"


class LocalResolver(importlib.machinery.SourceFileLoader):
    """Makes a bare `TPUClusterResolver()` mean this host's TPU, or raise the ValueError that tutorials catch.

    Left alone, it takes TPU_NAME=local for a node's name, and asks the TPU API for that node.
    """

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, *_: object) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == RESOLVER_MODULE else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        original = module.TPUClusterResolver.__init__

        @functools.wraps(original)
        def initialize(resolver: object, tpu: str | None = None, *rest: Any, **options: Any) -> None:
            tpu = tpu or os.environ.get("TPU_NAME")
            if tpu == "local" and "TF_PLUGGABLE_DEVICE_LIBRARY_PATH" not in os.environ:
                raise ValueError("This machine has no TPU.")
            original(resolver, tpu, *rest, **options)

        module.TPUClusterResolver.__init__ = initialize


faulthandler.enable()
faulthandler.register(signal.SIGUSR1)
sys.meta_path.insert(0, LocalResolver)
