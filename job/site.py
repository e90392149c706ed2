"""Where jobs run: what a Pulumi stack made, as its output `site` and as site.json in its bucket."""

from tpuline.job.base import Part, Stored
from tpuline.job.tpu import Tpu


class DeclaredNode(Part):
    id: str
    """Its name in the TPU API."""
    zone: str
    tpu: Tpu


class Site(Stored):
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

    @property
    def bucket_name(self) -> str:
        return self.bucket.removeprefix("gs://")
