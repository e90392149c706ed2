"""Three service accounts with no keys, and all that each may do."""

import asyncio
import os
from collections.abc import Collection, Iterable

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud import needs
from tpuline.cloud.auth import ENDPOINT
from tpuline.cloud.nodes import PREFIX
from tpuline.infra.blueprint import Blueprint
from tpuline.infra.component import Component
from tpuline.infra.index import let_install
from tpuline.job import layout
from tpuline.job.base import digest, now
from tpuline.job.documents.deployment import Deployment

# Users' code runs on the node. It may not change stored code, datasets or published versions.
WRITABLE = {("node", "storage.objectUser"): (layout.CHECKPOINTS, layout.NODES, layout.RUNS)}
# Whoever may set a machine's metadata can log in to it. So those rights must not reach the project's other machines.
OWN_MACHINES = " || ".join(
    [
        'resource.type != "compute.googleapis.com/Instance" && resource.type != "compute.googleapis.com/Disk"',
        *(f'resource.name.extract("/{kind}/{{name}}").startsWith("{PREFIX}")' for kind in ("instances", "disks")),
    ]
)
SETTLE_SECONDS = 60
STAND_IN_SETTLE_SECONDS = 1


class Accounts(Component):
    def __init__(
        self,
        name: str,
        blueprint: Blueprint,
        queue: gcp.cloudtasks.Queue,
        kubernetes_account: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
        *,
        tasks_agent: pulumi.Input[str] | None = None,
        foreign_buckets: Collection[str] = (),
    ) -> None:
        super().__init__(name, opts)
        deployment = blueprint.deployment
        self._prefix, self._project = name, deployment.project
        made = {
            who: new_account(f"{name}-{who}", deployment, email.partition("@")[0], who, self)
            for who, email in needs.accounts(deployment).items()
        }
        self._accounts = {who: account for who, (account, _) in made.items()}
        self._settled = pulumi.Output.all(*(settled for _, settled in made.values()))
        # A deleted role's id stays taken for up to 37 days. The queue's name is new each time the stack is made.
        suffix = queue.name.apply(lambda text: digest(text)[:4])
        self._custom_roles = {
            role: gcp.projects.IAMCustomRole(
                f"{name}-{role}",
                project=deployment.project,
                role_id=pulumi.Output.concat(needs.role_name(deployment, role).rpartition("/")[2], "_", suffix),
                title=f"tpuline {deployment.stack}: {role}",
                permissions=permissions,
                opts=self.child(ignore_changes=["roleId"]),  # A stack that is older than the suffixes keeps its roles.
            ).name
            for role, permissions in needs.custom_roles(deployment).items()
        }

        for who, roles in needs.on_project(deployment).items():
            for role in roles:
                self._on_project(who, role)
        for who, roles in needs.ON_BUCKET.items():
            for role in roles:
                self._on_bucket(who, role, deployment.bucket_name, WRITABLE.get((who, role), ()))
        self._pipeline_acts_as("node")
        self._pipeline_acts_as("deadline")
        if tasks_agent is not None:  # It makes the token that a deadline's call carries.
            self._acts_as("cloudtasks", self.once_known(tasks_agent), "deadline")
        gcp.cloudtasks.QueueIamMember(
            f"{name}-pipeline-deadlines",
            project=deployment.project,
            location=queue.location,
            name=queue.name,
            role=self._custom_roles["deadlines"],
            member=self.once_known(self._accounts["pipeline"].member),
            opts=self.child(),
        )

        for who in "pipeline", "node":
            let_install(f"{name}-{who}", deployment, self.once_known(self._accounts[who].member), self.child())
        self._grant_sources(blueprint, foreign_buckets)
        if blueprint.dataflow:
            self._on_project("pipeline", "dataflow.developer")
            self._on_project("pipeline", "dataflow.worker")
        if blueprint.dataflow or blueprint.github:  # It then submits jobs that run as itself.
            self._pipeline_acts_as("pipeline")
        if kubernetes_account:
            gcp.serviceaccount.IAMMember(
                f"{name}-kubernetes",
                service_account_id=self.once_known(self._accounts["pipeline"].name),
                role="roles/iam.workloadIdentityUser",
                member=f"serviceAccount:{deployment.project}.svc.id.goog[{kubernetes_account}]",
                opts=self.child(),
            )
        self.register_outputs({})

    def once_known(self, name: pulumi.Input[str]) -> pulumi.Output[str]:
        """The name of an account, or of an agent made before the accounts, once Google's other services know it."""
        return self._settled.apply(lambda _: name)

    def _grant_sources(self, blueprint: Blueprint, foreign: Collection[str]) -> None:
        emails, role = needs.accounts(blueprint.deployment), "storage.objectViewer"
        for who, kind in (("pipeline", None), ("node", "tfrecords")):  # TFRecords are read in place.
            for bucket in blueprint.source_buckets(kind):
                if bucket in foreign:
                    pulumi.log.info(
                        f"Unless gs://{bucket} is public, have its owner run `gcloud storage buckets "
                        f"add-iam-policy-binding gs://{bucket} --member=serviceAccount:{emails[who]} "
                        f"--role=roles/{role}`.",
                        self,
                    )
                else:
                    advice = "If it is public, or not yours to change, name it in tpuline:foreign_buckets."
                    pulumi.log.info(f"The policy of gs://{bucket} lets the {who} read it. {advice}", self)
                    self._on_bucket(who, role, bucket)

    def _on_project(self, who: str, role: str) -> None:
        gcp.projects.IAMMember(
            f"{self._prefix}-{who}-{role}",
            project=self._project,
            role=self._custom_roles.get(role, f"roles/{role}"),
            member=self.once_known(self._accounts[who].member),
            condition={"title": "Its own machines", "expression": OWN_MACHINES}
            if role in needs.COMPUTE_ROLES
            else None,
            opts=self.child(),
        )

    def _on_bucket(self, who: str, role: str, bucket: str, folders: Collection[str] = ()) -> None:
        gcp.storage.BucketIAMMember(
            f"{self._prefix}-{who}-{role}-{bucket}",
            bucket=bucket,
            role=f"roles/{role}",
            member=self.once_known(self._accounts[who].member),
            condition={"title": "Its own folders", "expression": within(bucket, folders)} if folders else None,
            opts=self.child(),
        )

    def _pipeline_acts_as(self, who: str) -> None:
        self._acts_as("pipeline", self.once_known(self._accounts["pipeline"].member), who)

    def _acts_as(self, actor: str, member: pulumi.Input[str], who: str) -> None:
        gcp.serviceaccount.IAMMember(
            f"{self._prefix}-{actor}-as-{who}",
            service_account_id=self._accounts[who].name,
            role="roles/iam.serviceAccountUser",
            member=member,
            opts=self.child(),
        )


def new_account(
    name: str, deployment: Deployment, account_id: str, purpose: str, parent: Component
) -> tuple[gcp.serviceaccount.Account, pulumi.Output[None]]:
    """The account, and an output that resolves once Google's other services know it."""
    made = f"Made at {now().isoformat()}"  # An account keeps its first, so this tells a new one.
    account = gcp.serviceaccount.Account(
        name,
        project=deployment.project,
        account_id=account_id,
        display_name=f"tpuline {deployment.stack}: {purpose}",
        description=made,
        opts=parent.child(ignore_changes=["description"]),
    )
    return account, account.description.apply(lambda text: _settle(text == made))


def within(bucket: str, folders: Iterable[str]) -> str:
    """An IAM condition. It holds for no listing, which is a right on the bucket itself."""
    return " || ".join(f'resource.name.startsWith("projects/_/buckets/{bucket}/objects/{each}/")' for each in folders)


async def _settle(new: bool) -> None:
    if new and not pulumi.runtime.is_dry_run():
        await asyncio.sleep(STAND_IN_SETTLE_SECONDS if os.environ.get(ENDPOINT) else SETTLE_SECONDS)
