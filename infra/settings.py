"""What a stack is asked to make: Pulumi's config, validated."""

import json
from pathlib import Path

import pulumi
from pydantic import Field, PositiveInt, field_validator

from tpuline.infra.index import NO_PASSWORD
from tpuline.infra.project import REPOSITORY
from tpuline.job.base import Section
from tpuline.job.documents.deployment import CPUS
from tpuline.job.errors import BadInput
from tpuline.job.reading import Place, validate
from tpuline.job.tpu import Tpu


class Billing(Section):
    account: str = Field(pattern=r"^[0-9A-F]{6}-[0-9A-F]{6}-[0-9A-F]{6}$")
    monthly: PositiveInt
    """In the billing account's currency."""


class Repository(Section):
    repository: str = Field(pattern=REPOSITORY)
    """OWNER/NAME, in the letter case that GitHub shows."""
    branch: str = Field("main", pattern=r"^[A-Za-z0-9._/-]{1,200}$")
    owner_id: PositiveInt | None = None
    """The owner's number, which someone who takes over a name that was given up does not get."""


class Options(Section):
    """The `tpuline:` keys."""

    jobs: list[str] = []
    """Job files, relative to Pulumi.yaml."""
    nodes: dict[str, Tpu] = {}
    zones: list[str] = []
    """Further zones, for jobs that are not listed."""
    compute: bool = False
    """Grant the rights to rent through Compute Engine, for jobs that are not listed."""
    foreign_buckets: list[str] = []
    """Source buckets that are public or someone else's, where the stack grants nothing."""
    convert_cpus: int = Field(CPUS, ge=1, le=96)
    """Vertex AI has no larger machine for a step."""
    package_index: str | None = None
    """Where steps, nodes and endpoints get Python packages."""
    alert_email: str | None = Field(None, pattern=r"^\S+@\S+$")
    billing: Billing | None = None
    checkpoint_days: PositiveInt = 30
    force_destroy: bool = False
    """Let `pulumi destroy` delete the bucket, with every model in it."""
    adopt_bucket: bool = False
    """Take over the bucket that `pulumi destroy` left."""
    kubernetes_account: str | None = Field(None, pattern=r"^[a-z0-9.-]+/[a-z0-9.-]+$")
    """NAMESPACE/NAME of the account that runs pipelines on a GKE cluster of this project."""
    github: Repository | None = None
    """The repository whose workflows may start runs."""

    @field_validator("foreign_buckets")
    @classmethod
    def _names(cls, buckets: list[str]) -> list[str]:
        return [bucket.removeprefix("gs://").partition("/")[0] for bucket in buckets]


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
    if pulumi.runtime.is_config_secret("tpuline:package_index"):
        raise BadInput(f"tpuline:package_index cannot be kept secret. {NO_PASSWORD}")
    keys = [key.removeprefix("tpuline:") for key in _config_keys() if key.startswith("tpuline:")]
    values = {key: _value(own.require(key)) for key in keys}
    origins: dict[Place, str] = {(): f"Pulumi.{pulumi.get_stack()}.yaml"}
    return Settings(
        **dict(validate(Options, values, origins)),
        project=gcp.require("project"),
        region=gcp.require("region"),
        stack=pulumi.get_stack(),
        # The program runs in its `main` folder, and older engines, such as 3.125, give no root directory.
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
