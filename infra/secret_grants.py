"""Lets runs read the secrets that the stack's jobs name. The secrets are the user's: Pulumi never sees a value."""

import pulumi
import pulumi_gcp as gcp

from tpuline.infra.blueprint import Blueprint
from tpuline.infra.component import Component


class SecretGrants(Component):
    def __init__(self, name: str, blueprint: Blueprint, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        # The steps call `build` too, and `check` proves that a secret can be read before a node is rented.
        readers = {"node": blueprint.deployment.node_account, "pipeline": blueprint.deployment.pipeline_account}
        for secret in blueprint.secrets:
            _, project, _, secret_id = secret.split("/")
            for who, account in readers.items():
                gcp.secretmanager.SecretIamMember(
                    f"{name}-{who}-{project}/{secret_id}",
                    project=project,
                    secret_id=secret_id,
                    role="roles/secretmanager.secretAccessor",
                    member=f"serviceAccount:{account}",
                    opts=self.child(),
                )
        self.register_outputs({})
