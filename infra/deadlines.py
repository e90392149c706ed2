"""The Cloud Tasks queue that holds each node's deadline."""

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.component import Component
from tpuline.job.documents.deployment import Deployment

# From https://cloud.google.com/tasks/docs/locations. A region that gains Cloud Tasks later is harmless to omit.
# fmt: off
TASKS_REGIONS = (
    "northamerica-northeast1", "southamerica-east1",
    "us-central1", "us-east1", "us-east4", "us-west1", "us-west2", "us-west3", "us-west4",
    "europe-central2", "europe-west1", "europe-west2", "europe-west3", "europe-west6",
    "asia-east1", "asia-east2", "asia-northeast1", "asia-northeast2", "asia-northeast3", "asia-south1",
    "asia-southeast1",
)
# fmt: on
FALLBACKS = {
    "northamerica": "northamerica-northeast1",
    "southamerica": "southamerica-east1",
    **dict.fromkeys(("europe", "me", "africa"), "europe-west1"),
    **dict.fromkeys(("asia", "australia"), "asia-southeast1"),
}


def queue_region(region: str) -> str:
    """Many regions lack Cloud Tasks. A task calls an API's global address, so any region will do."""
    return region if region in TASKS_REGIONS else FALLBACKS.get(region.partition("-")[0], "us-central1")


class Deadlines(Component):
    def __init__(self, name: str, deployment: Deployment, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        # Pulumi adds a random ending to this name. That matters: a deleted queue's name stays taken for days.
        self.queue = gcp.cloudtasks.Queue(
            f"{name}-{deployment.stack}",
            project=deployment.project,
            location=queue_region(deployment.region),
            # Soon, so that a node goes within minutes; and for long, since provisioning refuses deletes for hours.
            retry_config={"min_backoff": "5s", "max_backoff": "20s", "max_attempts": 5, "max_retry_duration": "86400s"},
            opts=self.child(),
        )
        self.register_outputs({})
