"""What a stack is asked to make: Pulumi's config, validated."""

import json
from pathlib import Path

import pulumi
from pydantic import Field, PositiveInt

from tpuline.job.base import Section
from tpuline.job.errors import BadInput
from tpuline.job.reading import Place, validate
from tpuline.job.tpu import Tpu


class Billing(Section):
    account: str = Field(pattern=r"^[0-9A-F]{6}-[0-9A-F]{6}-[0-9A-F]{6}$")
    monthly: PositiveInt
    """In the billing account's currency."""


class Options(Section):
    """The `tpuline:` keys."""

    jobs: list[str] = []
    """Job files, relative to Pulumi.yaml."""
    nodes: dict[str, Tpu] = {}
    zones: list[str] = []
    """Further zones, for jobs that are not listed."""
    alert_email: str | None = Field(None, pattern=r"^\S+@\S+$")
    billing: Billing | None = None
    checkpoint_days: PositiveInt = 30
    force_destroy: bool = False
    """Let `pulumi destroy` delete the bucket, with every model in it."""
    adopt_bucket: bool = False
    """Take over the bucket that `pulumi destroy` left."""
    kubernetes_account: str | None = Field(None, pattern=r"^[a-z0-9.-]+/[a-z0-9.-]+$")
    """NAMESPACE/NAME of the account that runs pipelines on a GKE cluster of this project."""


class Settings(Options):
    project: str
    region: str
    stack: str
    folder: Path = Path()
    """Where relative paths start."""


def read_settings() -> Settings:
    gcp, own = pulumi.Config("gcp"), pulumi.Config("tpuline")
    for key, example in (("project", "PROJECT_ID"), ("region", "us-central1")):
        if not gcp.get(key):
            raise BadInput(f"gcp:{key} is not set. Run `pulumi config set gcp:{key} {example}`.")
    keys = [key.removeprefix("tpuline:") for key in _config_keys() if key.startswith("tpuline:")]
    values = {key: _value(own.require(key)) for key in keys}
    origins: dict[Place, str] = {(): f"Pulumi.{pulumi.get_stack()}.yaml"}
    return Settings(
        **dict(validate(Options, values, origins)),
        project=gcp.require("project"),
        region=gcp.require("region"),
        stack=pulumi.get_stack(),
        # The program runs in its `main` folder, and older engines do not say where the project is.
        folder=next(folder for folder in (Path.cwd(), *Path.cwd().parents) if any(folder.glob("Pulumi.y*ml"))),
    )


def _config_keys() -> list[str]:
    return list(pulumi.runtime.config.CONFIG.get() | pulumi.runtime.config.get_config_env())


def _value(text: str) -> object:
    """Pulumi hands lists and maps over as JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text
