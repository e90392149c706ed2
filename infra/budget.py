"""A monthly budget on the project. It sends mail, and caps nothing."""

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.component import Component
from tpuline.infra.settings import Billing
from tpuline.job.site import Site


class Budget(Component):
    def __init__(self, name: str, site: Site, billing: Billing, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        # This API takes a person's credentials only with a project to charge the calls to.
        provider = gcp.Provider(
            name, project=site.project, billing_project=site.project, user_project_override=True, opts=self.child()
        )
        # The API answers with the project's number, so an ID would read as a change at every update.
        number = gcp.organizations.get_project_output(site.project, pulumi.InvokeOptions(parent=self)).number
        self.budget = gcp.billing.Budget(
            name,
            billing_account=billing.account,
            display_name=f"tpuline-{site.stack}",
            amount={"specified_amount": {"units": str(billing.monthly)}},
            budget_filter={"projects": [pulumi.Output.concat("projects/", number)]},
            threshold_rules=[{"threshold_percent": share} for share in (0.5, 0.9, 1.0)],
            opts=self.child(provider=provider),
        )
        self.register_outputs({})
