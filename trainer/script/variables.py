"""The environment variables that a script starts with."""

import os
import re
import sys
from pathlib import Path

from tpuline.cloud.offline import NO_METADATA
from tpuline.job.base import digest
from tpuline.job.schema import Job
from tpuline.job.script import Script
from tpuline.trainer.node.host import Host, tpu_variables

HOOK = Path(__file__).with_name("hook")
FOLDERS = ("data", "checkpoints", "output")
COORDINATOR_PORTS = range(20_000, 30_000)
"""Below those that the system hands out."""
ON_A_NODE = re.compile(
    r"_|PATH|HOME|(OLD)?PWD|SHLVL|LANG|VIRTUAL_ENV|PJRT_DEVICE|PYTHON(PATH|UNBUFFERED)|TPU(LINE)?_.*"
)
MENTION = re.compile(r"""(?:["']|\$\{?|env:)([A-Za-z_]\w*)""")
SIGN_INS = {"HF_TOKEN", "WANDB_API_KEY", "KAGGLE_KEY", "MLFLOW_TRACKING_TOKEN", "AWS_SECRET_ACCESS_KEY"}
"""Libraries read these with no word of them in the script."""
MAX_CODE_BYTES = 2**20
CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")


def script_variables(
    script: Script, host: Host, meeting: str, work: Path, environment: Path, device: str = "TPU"
) -> dict[str, str]:
    """Beside those of this process."""
    # Another for each attempt and trial, since stand-in nodes share one machine's ports.
    coordinator = f"{host.addresses[0]}:{COORDINATOR_PORTS[int(digest(meeting), 16) % len(COORDINATOR_PORTS)]}"
    return {
        **(_rented(device, environment) if host.stand_in is None else _stand_in(host.stand_in, coordinator)),
        "VIRTUAL_ENV": str(environment),
        **script.env,
        "PATH": os.pathsep.join([str(environment / "bin"), script.env.get("PATH", os.environ["PATH"])]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HOOK), script.env.get("PYTHONPATH")])),
        **{f"TPULINE_{name.upper()}": str(work / name) for name in FOLDERS},
        "TPULINE_HOST": str(host.worker),
        "TPULINE_HOSTS": str(len(host.addresses)),
        "TPULINE_COORDINATOR": coordinator,
    }


def only_here(job: Job, code: Path) -> list[str]:
    """The caller's variables that a script may lean on, and that a node will not have."""
    assert job.script
    files = [file for file in code.rglob("*") if file.suffix in CODE_SUFFIXES and file.is_file()]
    texts = [file.read_text(errors="replace") for file in files if file.stat().st_size <= MAX_CODE_BYTES]
    named = {name for text in (job.script.run, *texts) for name in MENTION.findall(text)}
    borrowed = (os.environ.keys() & (named | SIGN_INS)) - {*job.script.env, *job.secrets, *NO_METADATA}
    return sorted(name for name in borrowed if not ON_A_NODE.fullmatch(name))


def _rented(device: str, environment: Path) -> dict[str, str]:
    if device != "TPU":
        return {}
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
