"""The environment variables that a script starts with."""

import os
import sys
from pathlib import Path

from tpuline.cloud.offline import NO_METADATA
from tpuline.job.base import digest
from tpuline.job.script import Script
from tpuline.trainer.node.host import Host
from tpuline.trainer.node.variables import tpu_variables

HOOK = Path(__file__).with_name("hook")
FOLDERS = ("data", "checkpoints", "output")
COORDINATOR_PORTS = range(20_000, 30_000)
"""Below those that the system hands out."""


def script_variables(script: Script, host: Host, attempt: str, work: Path, environment: Path) -> dict[str, str]:
    # By attempt, since stand-in nodes share one machine's ports.
    coordinator = f"{host.addresses[0]}:{COORDINATOR_PORTS[int(digest(attempt), 16) % len(COORDINATOR_PORTS)]}"
    return {
        **os.environ,
        **(_tpu(environment) if host.stand_in is None else _stand_in(host.stand_in, coordinator)),
        "VIRTUAL_ENV": str(environment),
        **script.env,
        "PATH": os.pathsep.join([str(environment / "bin"), script.env.get("PATH", os.environ["PATH"])]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HOOK), script.env.get("PYTHONPATH")])),
        **{f"TPULINE_{name.upper()}": str(work / name) for name in FOLDERS},
        "TPULINE_HOST": str(host.worker),
        "TPULINE_HOSTS": str(len(host.addresses)),
        "TPULINE_COORDINATOR": coordinator,
    }


def _tpu(environment: Path) -> dict[str, str]:
    # A TensorFlow that only reads data must not load the TPU's library beside JAX or PyTorch.
    if any(environment.glob("lib/*/site-packages/tensorflow_tpu-*.dist-info")):
        return tpu_variables(environment)
    # PyTorch/XLA links to libpython, and the Python that uv fetched keeps that off the system's path.
    return {"PJRT_DEVICE": "TPU", "JAX_PLATFORMS": "tpu,cpu", "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}


def _stand_in(devices: int, coordinator: str) -> dict[str, str]:
    virtual = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return {
        **NO_METADATA,
        **(virtual if devices else {}),
        "TPU_NAME": "local",
        "PJRT_DEVICE": "CPU",
        "JAX_COORDINATOR_BIND_ADDRESS": coordinator,
    }
