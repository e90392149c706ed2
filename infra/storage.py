"""The bucket, and what the stack puts in it."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.nodes import node_labels
from tpuline.infra.component import Component, unmoved
from tpuline.infra.settings import Options
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment


class Storage(Component):
    def __init__(
        self, name: str, deployment: Deployment, options: Options, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        scratch = [f"{layout.CHECKPOINTS}/", f"{layout.PIPELINE_ROOT}/"]
        self.bucket = gcp.storage.Bucket(
            name,
            name=deployment.bucket_name,
            project=deployment.project,
            location=deployment.region.upper(),
            labels=node_labels(deployment.stack),
            uniform_bucket_level_access=True,
            public_access_prevention="enforced",
            force_destroy=options.force_destroy,
            # Otherwise every replaced checkpoint and heartbeat bills for seven more days.
            soft_delete_policy={"retention_duration_seconds": 0},
            lifecycle_rules=[
                {
                    "action": {"type": "Delete"},
                    "condition": {"age": options.checkpoint_days, "matches_prefixes": scratch},
                }
            ],
            opts=self.child(
                ignore_changes=["name", "location"],  # Either would replace it. Both are refused below.
                retain_on_delete=not options.force_destroy,
                import_=deployment.bucket_name if options.adopt_bucket else None,
            ),
        )
        named = self.bucket.name.apply(lambda made: _unrenamed(made, deployment.bucket_name))
        self.ready = named.apply(
            lambda _: unmoved([self.bucket], "gcp:region", self.bucket.location, deployment.region)
        )
        """What others depend on."""
        self.register_outputs({})


def _unrenamed(made: str, wanted: str) -> None:
    if made != wanted:
        raise pulumi.RunError(f"The stack's bucket is {made}, and cannot become {wanted}. Give the stack its old name.")


def pin(name: str, bucket: pulumi.Input[str], folder: str, digest: str, opts: pulumi.ResourceOptions) -> None:
    """Keeps a plan or a bundle from `tpuline prune`. Pulumi deletes an old pin last, once nothing starts from it."""
    # The provider refuses an object with no content.
    gcp.storage.BucketObject(f"{name}-pin-{digest}", bucket=bucket, name=f"{folder}/{digest}", content=name, opts=opts)


class Uploads(Component):
    """Code, plans and data, named by content.

    A later `pulumi up` adds objects and removes none: a run in flight, `--resume` and a model's lineage need them.
    """

    def __init__(
        self,
        name: str,
        bucket: pulumi.Input[str],
        objects: Mapping[str, bytes | Path],
        staging: Path,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        for key, content in objects.items():
            file = content if isinstance(content, Path) else staging / key
            if isinstance(content, bytes):  # Pulumi takes binary content only as a file.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
            gcp.storage.BucketObject(
                f"{name}-{quote(key)}",
                bucket=bucket,
                name=key,
                source=pulumi.FileAsset(file.absolute()),
                opts=self.child(retain_on_delete=True),
            )
        self.register_outputs({})
