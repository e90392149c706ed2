"""The TPU VM's pinned environment, on this machine."""

import functools
import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from support import ROOT, store_bundle
from tpuline.cloud import bundle
from tpuline.cloud.folder import FolderBucket
from tpuline.cloud.offline import NO_METADATA
from tpuline.job.base import digest

PINS = ROOT / "requirements" / "tpu-vm.txt"


def bare_variables():
    """Importing JAX puts this environment's libtpu in a variable, and the TPU VM's TensorFlow aborts on that."""
    inherited = {name: value for name, value in os.environ.items() if name != "TPU_LIBRARY_PATH"}
    # Tests that run side by side stand for separate machines, so libtpu's lock must not make them take turns.
    return inherited | NO_METADATA | {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}


@functools.cache
def tpu_vm_python():
    """The interpreter of an environment that holds the pins and nothing else. It is made once, and kept."""
    folder = Path.home() / ".cache" / "tpuline-tests" / digest(PINS.read_bytes())
    python = folder / "bin" / "python"
    with FileLock(f"{folder}.lock"):
        if not (folder / "whole").exists():
            uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
            subprocess.run([*uv, "venv", "--clear", "--python", "3.11", folder], check=True)
            subprocess.run([*uv, "pip", "sync", "--python", python, PINS], check=True)
            # uv compiles nothing, and an import of uncompiled TensorFlow costs twice as much.
            warm = [python, "-I", "-c", "import tensorflow, keras, pydantic"]
            subprocess.run(warm, env=bare_variables(), check=True)
            (folder / "whole").touch()
    return python


def tpu_vm_variables(folder):
    """Environment variables with which that interpreter imports tpuline from its bundle, as a node does."""
    bucket = FolderBucket(folder / "bundles")
    code = bundle.unpack(bucket, store_bundle(bucket, bundle.pack_tpuline()), folder / "tpuline-code")
    return bare_variables() | {"PYTHONPATH": str(code)}
