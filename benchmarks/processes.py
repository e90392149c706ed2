"""Measuring in another process: Keras has one backend in each, and each has one peak of memory."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from tpuline.cloud.offline import NO_METADATA
from tpuline.models.lean import import_keras
from tpuline.trainer.node.supervisor import REUSE_MEMORY

# A child's peak memory starts from its parent's size, so a small process stands between the two.
MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measured(*command):
    """What a command printed, and its peak memory in GB."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, *command], text=True)
    printed, _, peak = printed.strip().rpartition("\n")
    return printed, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9


@contextmanager
def apart(engine=None):
    """Gives a function that calls another there. Peers, too, get the allocator's settings that a node has."""
    os.environ.update(NO_METADATA | REUSE_MEMORY, TF_CPP_MIN_LOG_LEVEL="3", JAX_PLATFORMS="cpu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), engine and import_keras, [engine]) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()
