"""Dataflow's options, filled from a stack's deployment."""

import os
import uuid
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from tpuline.cloud.nodes import dataflow_prefix
from tpuline.cloud.storage.bundle import PACKAGE
from tpuline.data.conversion import Conversion
from tpuline.job.documents.deployment import Deployment
from tpuline.job.errors import BadInput

MAX_WORKERS = 32


def deployment_of(conversion: Conversion) -> Deployment | None:
    """The deployment whose Dataflow runs this. None where its bucket is one that only this machine can reach."""
    deployment = conversion.deployment
    if not deployment or not deployment.bucket.startswith("gs://") or "STORAGE_EMULATOR_HOST" in os.environ:
        return None
    for address in conversion.bucket.url, *conversion.data.sources():
        if not address.startswith("gs://"):
            raise BadInput(f"Dataflow cannot reach {address.partition('?')[0]}. Use gs://, or remove data.engine.")
    if deployment.region not in deployment.subnetworks:
        raise BadInput(
            f"Stack {deployment.stack} is not set up for Dataflow. List this job in tpuline:jobs, and run `pulumi up`."
        )
    return deployment


def options(deployment: Deployment, temporary: str, scratch: Path, owner: str = "") -> dict[str, Any]:
    return {
        "project": deployment.project,
        "region": deployment.region,
        "job_name": dataflow_prefix(owner) + uuid.uuid4().hex[:12],
        "temp_location": f"{temporary}/temp",
        "staging_location": f"{temporary}/staging",
        "service_account_email": deployment.pipeline_account,
        "subnetwork": deployment.subnetworks[deployment.region].removeprefix(f"projects/{deployment.project}/"),
        "use_public_ips": False,
        "max_num_workers": MAX_WORKERS,
        "labels": [f"tpuline-stack={deployment.stack}"],
        # Beam downloads these here and stages them, so a worker asks no index.
        "requirements_file": str(_requirements(scratch)),
        "extra_packages": [str(_wheel(scratch))],
        "save_main_session": False,
    }


def _requirements(folder: Path) -> Path:
    """All that conversion imports. Batches travel between workers as pickles, so versions must be the launcher's."""
    pins, lines = (PACKAGE / "requirements/steps/convert.txt").read_text().split(), []
    for name in sorted({pin.partition("==")[0] for pin in pins} - {"kfp"}):
        with suppress(PackageNotFoundError):  # A laptop's versions may have other dependencies.
            lines.append(f"{name}=={version(name)}\n")
    (file := folder / "workers.txt").write_text("".join(lines))
    return file


def _wheel(folder: Path) -> Path:
    """This tpuline, with no dependencies, for the workers. They import this file, and need not have `wheel`."""
    from tpuline.cloud.storage.wheels import write_wheel

    return write_wheel(folder, "0", {"METADATA": "Metadata-Version: 2.1\nName: tpuline\nVersion: 0\n"})
