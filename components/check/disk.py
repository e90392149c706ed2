"""The disk that a pretrained model or a script's data takes. A node would run out of it only once it is paid for."""

import math

from tpuline.cloud.catalog.renting import api_of
from tpuline.cloud.nodes import DISK_GB
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.verdict import Disk
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem
from tpuline.job.tpu import Tpu

FIXED_GB = 100
"""The disk of a TPU API's host, and of a step on Vertex AI."""
SYSTEM_GB = 20
"""Left for the system and the packages, and for a model's data or a script's checkpoints."""
LARGEST_FILE = 20e9
"""Published models come in files of up to 10 GB, which float32 doubles."""
CHECKPOINT_COPIES = 4
"""A trained weight, Adam's two moments, and the weight at its best."""


def disk_for(weights: int, trained: int, changed: int, stored_bytes: int, hosts: int) -> Disk:
    """Of so many weights, `trained` have an optimizer's state, and `changed` are exported in float32."""
    base, result = weights * stored_bytes, 4 * trained
    export = base + changed * (4 - stored_bytes)
    node = base + max(CHECKPOINT_COPIES * result / hosts, result)
    # `export` writes one of a large model's files at a time, and `evaluate` holds the current version too.
    step = max(base + result + min(export, LARGEST_FILE), 2 * export)
    return Disk(node_gb=SYSTEM_GB + math.ceil(node / 1e9), step_gb=SYSTEM_GB + math.ceil(step / 1e9))


def disk_problems(tpu: Tpu, disk: Disk) -> list[Problem]:
    """Compute Engine's disks are made as large as is needed, unless the job gives a size."""
    problems, fewer = [], "train fewer weights, with model.lora"
    if disk.node_gb > (given := tpu.disk_gb or (FIXED_GB if api_of(tpu) == "tpu" else math.inf)):
        fix = f"Remove {tpu.section}.disk_gb" if tpu.disk_gb else "Take a slice of more hosts, set tpu.api to compute"
        why = f"The model and a checkpoint need {disk.node_gb} GB on each host, which has {given}."
        problems.append(Problem(where="the node's disk", why=why, fix=f"{fix}, or {fewer}."))
    if disk.step_gb > FIXED_GB:
        why = f"To export the model and judge it takes {disk.step_gb} GB, and a step has {FIXED_GB}."
        problems.append(Problem(where="the steps' disk", why=why, fix=f"Choose a smaller model, or {fewer}."))
    return problems


def check_script_data(tpu: Tpu, manifest: Manifest) -> None:
    """Each host gets a script's whole dataset. Raises BadInput."""
    data_gb = math.ceil(sum(shard.bytes for shards in manifest.shards.values() for shard in shards) / 1e9)
    fixed, needed = api_of(tpu) == "tpu", data_gb + SYSTEM_GB
    if needed > (given := FIXED_GB if fixed else tpu.disk_gb or DISK_GB):
        larger = f"Set {'tpu.api to compute and ' * fixed}{tpu.section}.disk_gb to {needed} or more"
        raise BadInput(
            f"data: each host gets the script's whole dataset of {data_gb:,} GB, and needs {SYSTEM_GB} more for "
            f"packages and checkpoints. Its disk has {given:,}. {larger}, or remove `data` and have the script "
            "read from gs://."
        )
