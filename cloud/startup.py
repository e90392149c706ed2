"""What a machine is told at boot."""

import shlex
from pathlib import Path
from urllib.parse import quote

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.catalog.renting import api_of
from tpuline.job import layout
from tpuline.job.tpu import Tpu


def node_metadata(bucket_url: str, node: str, tpuline_bundle: str, tpu: Tpu | None = None) -> dict[str, str]:
    """With this, a machine sets itself up and starts the agent."""
    return _metadata(bucket_url, startup_script(bucket_url, node, tpuline_bundle, tpu))


def lasting_metadata(bucket_url: str, node: str) -> dict[str, str]:
    """The same for a node that outlasts releases: at each boot it runs the script that the bucket then holds."""
    address = f"{bucket_url.removeprefix('gs://')}/o/{quote(layout.startup_script(node), '')}"
    return _metadata(bucket_url, _script("fetch_startup.sh", object=address))


def startup_script(bucket_url: str, node: str, tpuline_bundle: str, tpu: Tpu | None = None) -> str:
    tpu = tpu or Tpu()
    return _script(
        "startup.sh",
        bucket_url=bucket_url,
        node=node,
        bundle_key=layout.bundle(tpuline_bundle),
        node_folder=layout.node(node),
        api=api_of(tpu),
        device=accelerator(tpu.type).device,
    )


def _script(file: str, **settings: str) -> str:
    shebang, body = Path(__file__).with_name(file).read_text().split("\n", 1)
    return "\n".join([shebang, *(f"{name}={shlex.quote(value)}" for name, value in settings.items()), body])


def _metadata(bucket_url: str, script: str) -> dict[str, str]:
    return {"startup-script": script, "tpuline-bucket": bucket_url}
