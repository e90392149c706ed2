"""All that tpuline needs in a project, as one component."""

from pathlib import Path

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.bundle import pack_tpuline
from tpuline.infra.accounts import Accounts
from tpuline.infra.blueprint import draw
from tpuline.infra.budget import Budget
from tpuline.infra.component import Component
from tpuline.infra.deadlines import Deadlines
from tpuline.infra.network import Network
from tpuline.infra.nodes import Node
from tpuline.infra.schedules import Schedule
from tpuline.infra.services import Services
from tpuline.infra.settings import Settings
from tpuline.infra.storage import Storage, Uploads
from tpuline.job import layout
from tpuline.job.base import digest


class Tpuline(Component):
    """Export its `site` under that name, where the tpuline command looks for it."""

    def __init__(self, name: str, settings: Settings, opts: pulumi.ResourceOptions | None = None) -> None:
        blueprint = draw(settings)
        super().__init__(name, opts)
        site = blueprint.site

        wanted = {"billingbudgets": settings.billing, "dataflow": blueprint.dataflow}
        services = Services(name, site.project, [api for api in wanted if wanted[api]], self.child())
        storage = Storage(name, site, settings, self.child(depends_on=services))
        network = Network(name, site, self.child(depends_on=services))
        queue = Deadlines(name, site, self.child(depends_on=services)).queue
        accounts = Accounts(name, blueprint, queue, settings.kubernetes_account, self.child(depends_on=storage))

        finished = queue.id.apply(lambda full_name: site.model_copy(update={"queue": full_name}))
        self.site = finished.apply(lambda site: site.model_dump(mode="json"))
        site_file = gcp.storage.BucketObject(
            f"{name}-site",
            bucket=storage.bucket.name,
            name=layout.SITE,
            content=finished.apply(lambda site: site.model_dump_json(indent=1)),
            opts=self.child(delete_before_replace=True),
        )

        bundle = pack_tpuline()
        objects: dict[str, bytes | Path] = {layout.bundle(digest(bundle)): bundle}
        for draft in blueprint.scheduled:
            objects |= {**draft.files, **draft.objects}
        uploads = Uploads(name, storage.bucket.name, objects, settings.folder / ".tpuline" / "uploads", self.child())

        ready = [network, accounts, site_file, uploads]
        for declared in site.nodes:
            Node(f"{name}-{layout.slug(declared)}", site, declared, digest(bundle), self.child(depends_on=ready))
        channels = [self._mail(name, settings, services)] if settings.alert_email else []
        for draft in blueprint.scheduled:
            Schedule(f"{name}-{layout.slug(draft.plan.job.name)}", site, draft, channels, self.child(depends_on=ready))
        if settings.billing:
            Budget(name, site, settings.billing, self.child(depends_on=services))
        self.register_outputs({})

    def _mail(self, name: str, settings: Settings, services: Services) -> pulumi.Output[str]:
        return gcp.monitoring.NotificationChannel(
            name,
            project=settings.project,
            display_name=f"tpuline {settings.stack}",
            type="email",
            labels={"email_address": settings.alert_email},
            opts=self.child(depends_on=services),
        ).name
