"""Google's APIs, and the agents through which they act in the project."""

from collections.abc import Iterable

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.needs import APIS
from tpuline.infra.component import Component

AGENTS = ("aiplatform", "cloudtasks", "tpu")


class Services(Component):
    """They belong to the whole project, which other stacks may share, so `pulumi destroy` leaves them."""

    def __init__(
        self, name: str, project: str, also: Iterable[str] = (), opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        for api in (*APIS, *also):
            service = gcp.projects.Service(
                f"{name}-{api}",
                project=project,
                service=f"{api}.googleapis.com",
                disable_on_destroy=False,
                opts=self.child(),
            )
            if api in AGENTS:
                agent = gcp.projects.ServiceIdentity(
                    f"{name}-{api}", project=project, service=service.service, opts=self.child()
                )
                # An agent that is made ahead of its first use comes without its role.
                gcp.projects.IAMMember(
                    f"{name}-{api}-agent",
                    project=project,
                    role=f"roles/{api}.serviceAgent",
                    member=agent.member,
                    opts=self.child(retain_on_delete=True),
                )
        self.register_outputs({})
