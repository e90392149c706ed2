"""The Cloud Tasks queue that holds each node's deadline."""

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.component import Component
from tpuline.job.site import Site


class Deadlines(Component):
    def __init__(self, name: str, site: Site, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        # Pulumi adds a random ending to this name. That matters: a deleted queue's name stays taken for days.
        self.queue = gcp.cloudtasks.Queue(
            f"{name}-{site.stack}",
            project=site.project,
            location=site.region,
            # Soon, so that a node goes within minutes; and for long, since provisioning refuses deletes for hours.
            retry_config={"min_backoff": "5s", "max_backoff": "20s", "max_attempts": 5, "max_retry_duration": "86400s"},
            opts=self.child(),
        )
        self.register_outputs({})
