"""What tpuline needs of a project. The stack provides it, and `doctor` looks for it."""

import re

from tpuline.job.documents.deployment import Deployment

APIS = (
    *("aiplatform", "cloudresourcemanager", "cloudtasks", "compute", "iam"),
    *("iap", "logging", "monitoring", "serviceusage", "storage", "tpu"),
)

CUSTOM_ROLES = {
    # The permissions on nodes cover queued resources too.
    "rent": [f"tpu.nodes.{verb}" for verb in ("create", "delete", "get", "list", "start", "stop")]
    + ["tpu.operations.get"],
    "end": ["tpu.nodes.delete", "tpu.nodes.stop"],
    "deadlines": ["cloudtasks.tasks.create", "cloudtasks.tasks.delete", "cloudtasks.tasks.list"],
}
COMPUTE_ROLES = {
    # Without subnetworks.useExternalIp, no machine can be given a public address.
    "rent_vms": [
        *(f"compute.instances.{verb}" for verb in ("create", "delete", "get", "list")),
        *(f"compute.instances.set{part}" for part in ("Labels", "Metadata", "ServiceAccount")),
        *("compute.disks.create", "compute.subnetworks.use", "compute.zoneOperations.get"),
    ],
    "end_vms": ["compute.instances.delete"],
}
"""Only for a stack that rents through Compute Engine, and there only on machines with tpuline's names."""

ON_PROJECT: dict[str, tuple[str, ...]] = {
    "pipeline": ("rent", "aiplatform.user"),
    "deadline": ("end",),
    "node": ("logging.logWriter", "monitoring.metricWriter", "tpu.viewer"),  # For the image's own services.
}

ON_BUCKET = {
    "pipeline": ("storage.objectUser", "storage.legacyBucketReader"),  # Vertex AI reads the bucket's own metadata.
    "node": ("storage.objectUser", "storage.objectViewer"),
}


def custom_roles(deployment: Deployment) -> dict[str, list[str]]:
    return CUSTOM_ROLES | (COMPUTE_ROLES if deployment.compute else {})


def on_project(deployment: Deployment) -> dict[str, tuple[str, ...]]:
    more = {"pipeline": ("rent_vms",), "deadline": ("end_vms",)} if deployment.compute else {}
    return {who: roles + more.get(who, ()) for who, roles in ON_PROJECT.items()}


def accounts(deployment: Deployment) -> dict[str, str]:
    return {
        "pipeline": deployment.pipeline_account,
        "node": deployment.node_account,
        "deadline": deployment.deadline_account,
    }


def role_name(deployment: Deployment, role: str) -> str:
    """Less a custom role's suffix."""
    if role not in CUSTOM_ROLES | COMPUTE_ROLES:
        return f"roles/{role}"
    return f"projects/{deployment.project}/roles/tpuline_{deployment.stack.replace('-', '_')}_{role}"


def is_role(deployment: Deployment, role: str, name: str) -> bool:
    """A custom role's name ends in its stack's suffix, unless the stack is older than the suffixes."""
    return bool(re.fullmatch(re.escape(role_name(deployment, role)) + "(_[0-9a-f]{4})?", name))
