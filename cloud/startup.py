"""The metadata with which a TPU VM sets itself up and starts the agent."""

import shlex
from pathlib import Path

from tpuline.job import layout


def node_metadata(bucket_url: str, node: str, tpuline_bundle: str) -> dict[str, str]:
    settings = {
        "bucket_url": bucket_url,
        "node": node,
        "bundle_key": layout.bundle(tpuline_bundle),
        "node_folder": f"{layout.NODES}/{node}",
    }
    shebang, body = Path(__file__).with_suffix(".sh").read_text().split("\n", 1)
    assignments = (f"{name}={shlex.quote(value)}" for name, value in settings.items())
    return {"startup-script": "\n".join([shebang, *assignments, body]), "tpuline-bucket": bucket_url}
