"""What TensorFlow must find in the environment, before it is imported, to open this host's TPU chips."""

import sysconfig
from pathlib import Path


def tpu_variables(environment: Path) -> dict[str, str]:
    """For the virtual environment in this folder."""
    packages = sysconfig.get_path("platlib", "venv", {"platbase": str(environment)})
    return {
        "TPU_NAME": "local",
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": f"{packages}/libtpu/libtpu.so",
        "TF_XLA_FLAGS": "--tf_mlir_enable_mlir_bridge=true",
    }
