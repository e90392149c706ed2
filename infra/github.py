"""Lets one branch of one GitHub repository start runs, through workload identity federation and with no key."""

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.component import Component
from tpuline.infra.settings import Repository
from tpuline.job.base import digest
from tpuline.job.documents.deployment import Deployment

APIS = ("iamcredentials", "sts")
ISSUER = "https://token.actions.githubusercontent.com"
# Others, such as pull_request_target, also run on the branch, and anyone can set them off.
EVENTS = ("push", "schedule", "workflow_dispatch")


class GitHub(Component):
    """Its workflows act as the pipeline's account. Whoever submits a pipeline can do all that this account can."""

    def __init__(
        self,
        name: str,
        deployment: Deployment,
        repository: Repository,
        lifetime: pulumi.Output[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """`lifetime` is any text that is new each time the stack is made."""
        super().__init__(name, opts)
        pool = gcp.iam.WorkloadIdentityPool(
            name,
            project=deployment.project,
            # A deleted pool's id stays taken for 30 days.
            workload_identity_pool_id=lifetime.apply(lambda text: f"tpuline-{digest(text)[:12]}"),
            description=f"tpuline {deployment.stack}",
            opts=self.child(),
        )
        provider = gcp.iam.WorkloadIdentityPoolProvider(
            name,
            project=deployment.project,
            workload_identity_pool_id=pool.workload_identity_pool_id,
            workload_identity_pool_provider_id="github",
            oidc={"issuer_uri": ISSUER},
            attribute_mapping={"google.subject": "assertion.sub", "attribute.repository": "assertion.repository"},
            attribute_condition=condition(repository),
            opts=self.child(),
        )
        account = f"projects/{deployment.project}/serviceAccounts/{deployment.pipeline_account}"
        gcp.serviceaccount.IAMMember(
            f"{name}-github",
            service_account_id=account,
            role="roles/iam.workloadIdentityUser",
            member=pool.name.apply(
                lambda pool: f"principalSet://iam.googleapis.com/{pool}/attribute.repository/{repository.repository}"
            ),
            opts=self.child(),
        )
        self.identity = {"provider": provider.name, "account": deployment.pipeline_account}
        self.register_outputs({})


def condition(repository: Repository) -> str:
    """GitHub signs every repository's tokens, so this is all that keeps the others out."""
    clauses = [
        f"assertion.repository == '{repository.repository}'",
        f"assertion.ref == 'refs/heads/{repository.branch}'",
        f"assertion.event_name in {list(EVENTS)}",
    ]
    if repository.owner_id:
        clauses.append(f"assertion.repository_owner_id == '{repository.owner_id}'")
    return " && ".join(clauses)
