"""A TPU node that the stack declares. It bills from `pulumi up` on."""

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.auth import SCOPE
from tpuline.cloud.catalog.accelerators import PRICES_DATED
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.catalog.renting import hourly_price, runtime_of
from tpuline.cloud.nodes import node_labels
from tpuline.cloud.startup import lasting_metadata, startup_script
from tpuline.infra.component import Component
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.tpu import Budget

# After its own 20 minutes the provider forgets a node, which Google goes on making and then bills.
TIMEOUTS = pulumi.CustomTimeouts(create="1h", delete="1h")


class Node(Component):
    """`declared` is a key of `deployment.nodes`, and `bundle` the digest of tpuline's bundle in the bucket."""

    def __init__(
        self, name: str, deployment: Deployment, declared: str, bundle: str, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        node = deployment.nodes[declared]
        tpu = node.tpu
        usd = hourly_price(tpu, Budget(), node.zone, tpu.interruptible)
        pulumi.log.warn(
            f"Node '{declared}' ({tpu.type} in {node.zone}) bills up to ${usd:.2f} an hour, ${24 * usd:,.0f} a day, "
            f"busy or idle, until it is stopped or deleted (prices of {PRICES_DATED}).",
            self,
        )
        # Not in the node's metadata, which a new tpuline would then change: a preempted node takes no change.
        script = gcp.storage.BucketObject(
            name,
            bucket=deployment.bucket_name,
            name=layout.startup_script(node.id),
            content=startup_script(deployment.bucket, node.id, bundle),
            opts=self.child(delete_before_replace=True),
        )
        self.vm = gcp.tpu.V2Vm(
            name,
            # A fixed name and labels: the node is found even when an interrupted update never recorded it.
            name=node.id,
            labels=node_labels(deployment.stack, declared=declared),
            project=deployment.project,
            zone=node.zone,
            accelerator_type=tpu.type,
            runtime_version=runtime_of(tpu),
            scheduling_config={"spot": tpu.spot, "preemptible": tpu.preemptible} if tpu.interruptible else None,
            network_config={
                "network": deployment.network,
                "subnetwork": deployment.subnetworks[region_of(node.zone)],
                "enable_external_ips": False,
            },
            service_account={"email": deployment.node_account, "scopes": [SCOPE]},
            metadata=lasting_metadata(deployment.bucket, node.id),
            # Its name is taken until it is deleted.
            opts=self.child(depends_on=script, delete_before_replace=True, custom_timeouts=TIMEOUTS),
        )
        self.register_outputs({})
