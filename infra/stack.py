"""All that tpuline needs in a project, as one component."""

from pathlib import Path

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.storage.bundle import pack_tpuline
from tpuline.infra import github
from tpuline.infra.accounts import Accounts
from tpuline.infra.blueprint import draw
from tpuline.infra.budget import Budget
from tpuline.infra.component import Component
from tpuline.infra.deadlines import Deadlines
from tpuline.infra.endpoints import Endpoint
from tpuline.infra.network import Network
from tpuline.infra.nodes import Node
from tpuline.infra.schedules import Schedule
from tpuline.infra.secret_grants import SecretGrants
from tpuline.infra.services import Services
from tpuline.infra.settings import Settings, read_settings
from tpuline.infra.storage import Storage, Uploads, pin
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.errors import TpulineError


class Tpuline(Component):
    """Export its `site` under that name, where the tpuline command looks for it."""

    def __init__(self, name: str, settings: Settings, opts: pulumi.ResourceOptions | None = None) -> None:
        blueprint = draw(settings)
        super().__init__(name, opts)
        deployment = blueprint.deployment

        served = [job for job in blueprint.jobs if job.serve]
        wanted: dict[str, object] = {
            "billingbudgets": settings.billing,
            "dataflow": blueprint.dataflow,
            "run": served,
            "secretmanager": blueprint.secrets,
        }
        wanted |= dict.fromkeys(github.APIS, settings.github)
        services = Services(name, deployment.project, [api for api in wanted if wanted[api]], self.child())
        storage = Storage(name, deployment, settings, self.child(depends_on=services.enabled))
        # All else waits for the bucket, which refuses a stack that has moved.
        after_bucket = self.child(depends_on=storage.ready)
        network = Network(name, deployment, after_bucket)
        queue = Deadlines(name, deployment, after_bucket).queue
        accounts = Accounts(
            name,
            blueprint,
            queue,
            settings.kubernetes_account,
            after_bucket,
            tasks_agent=services.agents["cloudtasks"].member,
            foreign_buckets=settings.foreign_buckets,
        )
        services.grant_agents(accounts.once_known)

        if blueprint.secrets:
            SecretGrants(name, blueprint, self.child(depends_on=accounts))
        for job in blueprint.jobs:
            for warning in job.exposed_secrets:
                pulumi.log.warn(f"Job '{job.name}': {warning}", self)

        self.github = None
        if settings.github:
            trust = github.GitHub(name, deployment, settings.github, queue.name, self.child(depends_on=accounts))
            self.github = trust.identity

        finished = queue.id.apply(lambda full_name: deployment.model_copy(update={"queue": full_name}))
        self.site = finished.apply(lambda deployment: deployment.model_dump(mode="json"))
        deployment_file = gcp.storage.BucketObject(
            f"{name}-site",
            bucket=storage.bucket.name,
            name=layout.DEPLOYMENT,
            content=finished.apply(lambda deployment: deployment.model_dump_json(indent=1)),
            opts=self.child(depends_on=storage.ready, delete_before_replace=True),
        )

        bundle = pack_tpuline()
        objects: dict[str, bytes | Path] = {layout.bundle(digest(bundle)): bundle}
        for draft in blueprint.scheduled:
            code_files = {**draft.code.files, layout.code(draft.code.name): draft.code.listing} if draft.code else {}
            objects |= {**draft.files, **code_files, **draft.objects}
        staging = settings.folder / ".tpuline" / "uploads"
        uploads = Uploads(name, storage.bucket.name, objects, staging, after_bucket)
        pin(name, storage.bucket.name, layout.STACK_PINS, digest(bundle), after_bucket)

        ready = [services, network, accounts, deployment_file, uploads]
        for declared in deployment.nodes:
            Node(f"{name}-{layout.slug(declared)}", deployment, declared, digest(bundle), self.child(depends_on=ready))
        channels = [_mail(name, settings, after_bucket)] if settings.alert_email else []
        for draft in blueprint.scheduled:
            Schedule(
                f"{name}-{layout.slug(draft.plan.job.name)}", deployment, draft, channels, self.child(depends_on=ready)
            )
        code, after = staging / layout.bundle(digest(bundle)), [services, uploads]
        self.endpoints = {
            job.name: Endpoint(
                f"{name}-serve-{layout.slug(job.name)}", deployment, job, code, self.child(depends_on=after)
            ).url
            for job in served
        }
        if settings.billing:
            Budget(name, deployment, settings.billing, after_bucket, channels)
        self.register_outputs({})


def _mail(name: str, settings: Settings, opts: pulumi.ResourceOptions) -> pulumi.Output[str]:
    return gcp.monitoring.NotificationChannel(
        name,
        project=settings.project,
        display_name=f"tpuline {settings.stack}",
        type="email",
        labels={"email_address": settings.alert_email},
        opts=opts,
    ).name


def declare() -> None:
    """A whole Pulumi program: the stack that the config describes, with its outputs."""
    try:
        stack = Tpuline("tpuline", read_settings())
    except TpulineError as error:
        raise pulumi.RunError(str(error)) from None  # Pulumi shows this kind with no traceback.
    pulumi.export("site", stack.site)
    if stack.endpoints:
        pulumi.export("endpoints", stack.endpoints)
    if stack.github:
        pulumi.export("github", stack.github)
