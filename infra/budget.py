"""A monthly budget on the project. It sends mail, and caps nothing."""

from collections.abc import Sequence

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.component import Component
from tpuline.infra.settings import Billing
from tpuline.job.documents.deployment import Deployment


class Budget(Component):
    def __init__(
        self,
        name: str,
        deployment: Deployment,
        billing: Billing,
        opts: pulumi.ResourceOptions | None = None,
        channels: Sequence[pulumi.Input[str]] = (),
    ) -> None:
        """`channels` are Cloud Monitoring's. They are told beside the billing account's own admins and users."""
        super().__init__(name, opts)
        # This API takes a person's credentials only with a project to charge the calls to.
        provider = gcp.Provider(
            name,
            project=deployment.project,
            billing_project=deployment.project,
            user_project_override=True,
            opts=self.child(),
        )
        # The API answers with the project's number, so an ID would read as a change at every update.
        number = gcp.organizations.get_project_output(deployment.project, pulumi.InvokeOptions(parent=self)).number
        self.budget = gcp.billing.Budget(
            name,
            billing_account=billing.account,
            display_name=f"tpuline-{deployment.stack}",
            amount={"specified_amount": {"units": str(billing.monthly)}},
            budget_filter={"projects": [pulumi.Output.concat("projects/", number)]},
            threshold_rules=[{"threshold_percent": share} for share in (0.5, 0.9, 1.0)],
            all_updates_rule={"monitoring_notification_channels": list(channels)} if channels else None,
            opts=self.child(provider=provider),
        )
        self.register_outputs({})
