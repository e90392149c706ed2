"""Three service accounts with no keys, and all that each may do."""

from collections.abc import Iterable

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud import needs
from tpuline.infra.blueprint import Blueprint
from tpuline.infra.component import Component
from tpuline.job import layout

# Users' code runs on the node. It may not change stored code, datasets or published versions.
WRITABLE = {("node", "storage.objectUser"): (layout.CHECKPOINTS, layout.NODES, layout.RUNS)}


class Accounts(Component):
    def __init__(
        self,
        name: str,
        blueprint: Blueprint,
        queue: gcp.cloudtasks.Queue,
        kubernetes_account: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        site = blueprint.site
        self._prefix, self._project = name, site.project
        self._accounts = {
            who: gcp.serviceaccount.Account(
                f"{name}-{who}",
                project=site.project,
                account_id=email.partition("@")[0],
                display_name=f"tpuline {site.stack}: {who}",
                opts=self.child(),
            )
            for who, email in needs.accounts(site).items()
        }
        self._custom_roles = {
            role: gcp.projects.IAMCustomRole(
                f"{name}-{role}",
                project=site.project,
                role_id=needs.role_name(site, role).rpartition("/")[2],
                title=f"tpuline {site.stack}: {role}",
                permissions=permissions,
                opts=self.child(),
            ).name
            for role, permissions in needs.CUSTOM_ROLES.items()
        }

        for who, roles in needs.ON_PROJECT.items():
            for role in roles:
                self._on_project(who, role)
        for who, roles in needs.ON_BUCKET.items():
            for role in roles:
                self._on_bucket(who, role, site.bucket_name, WRITABLE.get((who, role), ()))
        self._pipeline_acts_as("node")
        self._pipeline_acts_as("deadline")
        gcp.cloudtasks.QueueIamMember(
            f"{name}-pipeline-deadlines",
            project=site.project,
            location=queue.location,
            name=queue.name,
            role=self._custom_roles["deadlines"],
            member=self._accounts["pipeline"].member,
            opts=self.child(),
        )

        for source in blueprint.source_buckets():
            self._on_bucket("pipeline", "storage.objectViewer", source)
        for source in blueprint.source_buckets(kind="tfrecords"):  # These are read in place.
            self._on_bucket("node", "storage.objectViewer", source)
        if blueprint.dataflow:
            self._on_project("pipeline", "dataflow.developer")
            self._on_project("pipeline", "dataflow.worker")
            self._pipeline_acts_as("pipeline")
        if kubernetes_account:
            gcp.serviceaccount.IAMMember(
                f"{name}-kubernetes",
                service_account_id=self._accounts["pipeline"].name,
                role="roles/iam.workloadIdentityUser",
                member=f"serviceAccount:{site.project}.svc.id.goog[{kubernetes_account}]",
                opts=self.child(),
            )
        self.register_outputs({})

    def _on_project(self, who: str, role: str) -> None:
        gcp.projects.IAMMember(
            f"{self._prefix}-{who}-{role}",
            project=self._project,
            role=self._custom_roles.get(role, f"roles/{role}"),
            member=self._accounts[who].member,
            opts=self.child(),
        )

    def _on_bucket(self, who: str, role: str, bucket: str, folders: Iterable[str] = ()) -> None:
        within = " || ".join(
            f'resource.name.startsWith("projects/_/buckets/{bucket}/objects/{folder}/")' for folder in folders
        )
        gcp.storage.BucketIAMMember(
            f"{self._prefix}-{who}-{role}-{bucket}",
            bucket=bucket,
            role=f"roles/{role}",
            member=self._accounts[who].member,
            condition={"title": "Its own folders", "expression": within} if within else None,
            opts=self.child(),
        )

    def _pipeline_acts_as(self, who: str) -> None:
        gcp.serviceaccount.IAMMember(
            f"{self._prefix}-pipeline-as-{who}",
            service_account_id=self._accounts[who].name,
            role="roles/iam.serviceAccountUser",
            member=self._accounts["pipeline"].member,
            opts=self.child(),
        )
