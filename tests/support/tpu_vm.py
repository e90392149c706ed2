"""The TPU VM's pinned environment, on this machine."""

import os
import subprocess
import sys

from support import ROOT, is_marked, store_bundle
from support.environments import kept_python
from tpuline.cloud.offline import NO_METADATA
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.folder import FolderBucket

PINS = ROOT / "requirements" / "tpu-vm.txt"


def bare_variables():
    """Importing JAX puts this environment's libtpu in a variable, and the TPU VM's TensorFlow aborts on that."""
    inherited = {name: value for name, value in os.environ.items() if name != "TPU_LIBRARY_PATH"}
    # Tests that run side by side stand for separate machines, so libtpu's lock must not make them take turns.
    return inherited | NO_METADATA | {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}


def plain_python():
    """With plain TensorFlow of the node's version in place of the TPU build, and so with no libtpu."""
    lines = PINS.read_text().replace("tensorflow-tpu==", "tensorflow==").splitlines()
    return _python_with("\n".join(line for line in lines if not line.startswith("libtpu==")))


def tpu_vm_python():
    assert is_marked("libtpu"), "Mark this test `libtpu`, or use plain_python."
    return _python_with(PINS.read_text())


def _python_with(pins):
    """The interpreter of an environment that holds these and nothing else."""

    def install(folder):
        uv, python = [sys.executable, "-m", "uv", "--quiet", "--system-certs"], folder / "bin" / "python"
        subprocess.run([*uv, "venv", "--clear", "--python", "3.11", folder], check=True)
        subprocess.run([*uv, "pip", "sync", "--python", python, "-"], input=pins, text=True, check=True)
        # uv compiles nothing, and an import of uncompiled TensorFlow costs twice as much.
        subprocess.run([python, "-I", "-c", "import tensorflow, keras, pydantic"], env=bare_variables(), check=True)

    return kept_python(pins, install)


def tpu_vm_variables(folder):
    """Environment variables with which that interpreter imports tpuline from its bundle, as a node does."""
    bucket = FolderBucket(folder / "bundles")
    code = bundle.unpack(bucket, store_bundle(bucket, bundle.pack_tpuline()), folder / "tpuline-code")
    return bare_variables() | {"PYTHONPATH": str(code)}
