"""Keras has one backend in a process, so each engine is measured in one of its own."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from tpuline.cloud.offline import NO_METADATA
from tpuline.models.lean import import_keras
from tpuline.trainer.node.supervisor import REUSE_MEMORY


@contextmanager
def apart(engine=None):
    """Gives a function that calls another there. Peers, too, get the allocator's settings that a node has."""
    os.environ.update(NO_METADATA | REUSE_MEMORY, TF_CPP_MIN_LOG_LEVEL="3", JAX_PLATFORMS="cpu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), engine and import_keras, [engine]) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()
