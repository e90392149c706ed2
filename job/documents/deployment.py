"""Where jobs run: what a Pulumi stack made, as its output `site` and as site.json in its bucket."""

from pydantic import Field, field_serializer

from tpuline.job.base import Part, Stored
from tpuline.job.tpu import Tpu

CPUS = 4
"""Of a step that computes. Vertex AI's own default, since a new project has little quota."""


class DeclaredNode(Part):
    id: str
    """Its name in the TPU API."""
    zone: str
    tpu: Tpu
    until: float | None = Field(default=None, exclude_if=lambda until: until is None)
    """For a node of `tpu create`: its deadline, in seconds since 1970."""

    @field_serializer("tpu")
    def _as_set(self, tpu: Tpu) -> object:
        """The first release's outputs had these keys, and its readers refuse others. So those appear only when set."""
        machine = ("type", "zones", "spot", "preemptible", "runtime", "node", "after")
        return tpu.as_set(*machine, "fall_back", "queued", "wait_minutes", "stall_minutes", "lease_seconds")


class Deployment(Stored):
    stack: str
    """A valid label value."""
    project: str
    region: str
    bucket: str
    """gs://NAME, or a folder."""
    queue: str
    """The Cloud Tasks queue's full name."""
    pipeline_account: str
    node_account: str
    deadline_account: str
    network: str
    subnetworks: dict[str, str] = {}
    """By region."""
    zones: list[str] = []
    """Where this stack may hold nodes."""
    nodes: dict[str, DeclaredNode] = {}
    convert_cpus: int = CPUS
    compute: bool = False
    """Whether its accounts may rent through Compute Engine."""
    indexed: bool = False
    """Whether its schedules note their runs in the index. Those of the first release do not."""
    package_index: str | None = Field(default=None, exclude_if=lambda index: index is None)
    """Where its machines get Python packages. It holds no password."""

    def subnetwork(self, region: str) -> str | None:
        """The emulator has one in every region."""
        emulated = f"projects/local/regions/{region}/subnetworks/local" if self.project == "local" else None
        return self.subnetworks.get(region, emulated)

    @property
    def variables(self) -> dict[str, str]:
        """The environment of whatever installs packages for this stack."""
        return {"UV_DEFAULT_INDEX": self.package_index} if self.package_index else {}

    @property
    def bucket_name(self) -> str:
        return self.bucket.removeprefix("gs://")
