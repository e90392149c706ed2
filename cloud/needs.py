"""What tpuline needs of a project. The stack provides it, and `doctor` looks for it."""

from tpuline.job.site import Site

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

ON_PROJECT = {
    "pipeline": ("rent", "aiplatform.user"),
    "deadline": ("end",),
    "node": ("logging.logWriter", "monitoring.metricWriter", "tpu.viewer"),  # For the image's own services.
}

ON_BUCKET = {
    "pipeline": ("storage.objectUser", "storage.legacyBucketReader"),  # Vertex AI reads the bucket's own metadata.
    "node": ("storage.objectUser", "storage.objectViewer"),
}


def accounts(site: Site) -> dict[str, str]:
    return {"pipeline": site.pipeline_account, "node": site.node_account, "deadline": site.deadline_account}


def role_name(site: Site, role: str) -> str:
    if role not in CUSTOM_ROLES:
        return f"roles/{role}"
    return f"projects/{site.project}/roles/tpuline_{site.stack.replace('-', '_')}_{role}"
