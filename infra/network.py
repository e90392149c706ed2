"""A network of the stack's own. Nodes have no public address."""

from ipaddress import IPv4Network

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.component import Component
from tpuline.job.base import digest
from tpuline.job.documents.deployment import Deployment

IAP = "35.235.240.0/20"
PRIVATE = IPv4Network("10.0.0.0/9")


def address_range(region: str) -> str:
    """By the region's name alone, so that adding a region replaces no other's subnetwork."""
    ranges = list(PRIVATE.subnets(new_prefix=22))
    return str(ranges[int(digest(region), 16) % len(ranges)])


class Network(Component):
    def __init__(self, name: str, deployment: Deployment, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        own = deployment.network.rpartition("/")[2]
        self.network = gcp.compute.Network(
            name, name=own, project=deployment.project, auto_create_subnetworks=False, opts=self.child()
        )
        for region in deployment.subnetworks:
            place = {"name": own, "project": deployment.project, "region": region, "opts": self.child()}
            gcp.compute.Subnetwork(
                f"{name}-{region}",
                network=self.network.id,
                ip_cidr_range=address_range(region),
                private_ip_google_access=True,
                **place,
            )
            # Private Google Access reaches only Google, and a node installs Python packages.
            router = gcp.compute.Router(f"{name}-{region}", network=self.network.id, **place)
            gcp.compute.RouterNat(
                f"{name}-{region}",
                router=router.name,
                nat_ip_allocate_option="AUTO_ONLY",
                source_subnetwork_ip_ranges_to_nat="ALL_SUBNETWORKS_ALL_IP_RANGES",
                enable_dynamic_port_allocation=True,  # The fixed 64 ports are too few for parallel downloads.
                enable_endpoint_independent_mapping=False,
                **place,
            )
        rules = {
            "ssh": ([IAP], {"protocol": "tcp", "ports": ["22"]}),
            # Google lists no full set of the ports that a slice's hosts use.
            "hosts": ([address_range(region) for region in deployment.subnetworks], {"protocol": "all"}),
        }
        for rule, (sources, allowed) in rules.items():
            gcp.compute.Firewall(
                f"{name}-{rule}",
                name=f"{own}-{rule}",
                project=deployment.project,
                network=self.network.id,
                source_ranges=sources,
                allows=[allowed],
                opts=self.child(),
            )
        self.register_outputs({})
