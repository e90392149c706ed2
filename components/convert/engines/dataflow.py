"""Dataflow's options, filled from a stack's site."""

import io
import os
import uuid
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tpuline.cloud.bundle import pack_tpuline
from tpuline.components.convert.conversion import Conversion
from tpuline.job.errors import BadInput
from tpuline.job.site import Site

# All that conversion imports. Batches travel between workers as pickles, so versions must be the launcher's.
WORKER_PACKAGES = ("filelock", "google-cloud-storage", "google-crc32c", "numpy", "pillow", "pyarrow", "pydantic")
MAX_WORKERS = 32


def site_of(conversion: Conversion) -> Site | None:
    """The site whose Dataflow runs this. None where its bucket is one that only this machine can reach."""
    site = conversion.site
    if not site or not site.bucket.startswith("gs://") or "STORAGE_EMULATOR_HOST" in os.environ:
        return None
    for address in conversion.bucket.url, *conversion.data.sources():
        if not address.startswith("gs://"):
            raise BadInput(f"Dataflow cannot reach {address.partition('?')[0]}. Use gs://, or remove data.engine.")
    if site.region not in site.subnetworks:
        raise BadInput(
            f"Stack {site.stack} is not set up for Dataflow. List this job in tpuline:jobs, and run `pulumi up`."
        )
    return site


def options(site: Site, temporary: str, scratch: Path) -> dict[str, Any]:
    return {
        "project": site.project,
        "region": site.region,
        "job_name": f"tpuline-convert-{uuid.uuid4().hex[:12]}",
        "temp_location": f"{temporary}/temp",
        "staging_location": f"{temporary}/staging",
        "service_account_email": site.pipeline_account,
        "subnetwork": f"regions/{site.region}/subnetworks/{site.subnetworks[site.region].rpartition('/')[2]}",
        "use_public_ips": False,
        "max_num_workers": MAX_WORKERS,
        "labels": [f"tpuline-stack={site.stack}"],
        "extra_packages": [str(_wheel(scratch))],
        "save_main_session": False,
    }


def _wheel(folder: Path) -> Path:
    """This tpuline, for the workers, without the dependencies that only training has."""
    needs = "".join(f"Requires-Dist: {name}=={version(name)}\n" for name in WORKER_PACKAGES)
    packed = io.BytesIO(pack_tpuline())
    with zipfile.ZipFile(packed, "a") as wheel:
        wheel.writestr("tpuline-0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: tpuline\nVersion: 0\n{needs}")
        wheel.writestr("tpuline-0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        names = [*wheel.namelist(), "tpuline-0.dist-info/RECORD"]
        wheel.writestr(names[-1], "".join(f"{name},,\n" for name in names))
    file = folder / "tpuline-0-py3-none-any.whl"
    file.write_bytes(packed.getvalue())
    return file
