"""A job's endpoint: `tpuline serve` on Cloud Run, under an account that can read that model and no other."""

from pathlib import Path

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.nodes import node_labels
from tpuline.components.declare import FIRST_PINS, base_image, standalone
from tpuline.infra.accounts import new_account, within
from tpuline.infra.component import Component
from tpuline.infra.index import let_install
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.deployment import Deployment
from tpuline.job.schema import Job

START = standalone(Path(__file__).with_name("start_server.py"))
PORT = 8080
REQUESTS_AT_ONCE = 200


class Endpoint(Component):
    """`bundle` is a file of tpuline's own code, named by its digest."""

    def __init__(
        self, name: str, deployment: Deployment, job: Job, bundle: Path, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        assert job.serve
        project, stack, model = deployment.project, layout.slug(deployment.stack, 13), layout.slug(job.name)
        account, settled = new_account(
            name, deployment, f"tpuline-{stack}-s{digest(job.name)[:7]}", f"serves {model}", self
        )
        member = settled.apply(lambda _: account.member)
        installing = let_install(name, deployment, member, self.child())
        # Its code has a folder of its own, so that the grant stays as it is from one release to the next.
        folders = layout.model(job.name), layout.server(job.name)
        reading = gcp.storage.BucketIAMMember(
            name,
            bucket=deployment.bucket_name,
            role="roles/storage.objectViewer",
            member=member,
            condition={"title": "Its own model", "expression": within(deployment.bucket_name, folders)},
            opts=self.child(),
        )
        key = f"{layout.server(job.name)}/{bundle.name}"
        code = gcp.storage.BucketObject(
            f"{name}-{bundle.stem}",
            bucket=deployment.bucket_name,
            name=key,
            source=pulumi.FileAsset(bundle.absolute()),
            opts=self.child(),
        )
        pins = "steps.txt" if job.model and job.model.pretrained else "steps/serve.txt"
        variables = {"TPULINE_BUCKET": deployment.bucket} | deployment.variables
        self.service = gcp.cloudrunv2.Service(
            name,
            name=f"tpuline-{stack}-{layout.slug(job.name, 27)}",
            project=project,
            location=deployment.region,
            labels=node_labels(deployment.stack),
            deletion_protection=False,  # It holds nothing.
            invoker_iam_disabled=False,
            template={
                "service_account": account.email,
                "scaling": {"min_instance_count": 0, "max_instance_count": job.serve.max_instances},
                "max_instance_request_concurrency": REQUESTS_AT_ONCE,
                "containers": [
                    {
                        "image": base_image(),
                        "commands": ["python3", "-P", "-c", START, FIRST_PINS, f"{deployment.bucket}/{key}", pins],
                        # The stack is made before its first model is.
                        "args": [model, "--wait", "--host", "0.0.0.0", "--port", str(PORT)],
                        "envs": [{"name": name, "value": value} for name, value in variables.items()],
                        "ports": {"container_port": PORT},
                        "resources": {
                            "limits": {"cpu": str(job.serve.cpus), "memory": f"{job.serve.memory}Gi"},
                            "cpu_idle": True,  # Once resources are set, the CPU would bill between requests too.
                            "startup_cpu_boost": True,
                        },
                    }
                ],
            },
            opts=self.child(depends_on=[reading, code, *installing]),
        )
        for caller in dict.fromkeys(job.serve.callers):
            gcp.cloudrunv2.ServiceIamMember(
                f"{name}-{digest(caller)[:8]}",
                project=project,
                location=deployment.region,
                name=self.service.name,
                role="roles/run.invoker",
                member=caller,
                opts=self.child(),
            )
        self.url = pulumi.Output.concat(self.service.uri, "/v1/models/", model)
        self.register_outputs({})
