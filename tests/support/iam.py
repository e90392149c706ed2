"""Which permissions recorded calls use, and which of them a stack's resources grant."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from support.discovery import find_method
from support.google_apis import NUMBER

ACT_AS = "iam.serviceAccounts.actAs"
TASKS_AGENT = f"service-{NUMBER}@gcp-sa-cloudtasks.iam.gserviceaccount.com"
READ = ("storage.objects.get", "storage.objects.list")
# Of each of Google's roles, the permissions that bear on tpuline's own calls.
ROLES = {
    "roles/storage.objectViewer": READ,
    "roles/storage.objectUser": (*READ, "storage.objects.create", "storage.objects.delete"),
    "roles/storage.legacyBucketReader": ("storage.buckets.get", "storage.objects.list"),
    "roles/iam.serviceAccountUser": (ACT_AS,),
    "roles/tpu.viewer": ("tpu.nodes.get", "tpu.nodes.list", "tpu.operations.get"),
}


@dataclass(frozen=True)
class Use:
    account: str
    permission: str
    resource: str


@dataclass(frozen=True)
class Grant:
    account: str
    role: str
    permissions: tuple[str, ...]
    prefixes: tuple[str, ...]
    names: tuple[tuple[str, str], ...] = ()

    def covers(self, use):
        return (
            use.account == self.account
            and use.permission in self.permissions
            and f"{use.resource}/".startswith(self.prefixes)
            and all(f"/{kind}/{start}" in use.resource for kind, start in self.names if f"/{kind}/" in use.resource)
        )


def uncovered(uses, grants):
    return {use for use in uses if not any(grant.covers(use) for grant in grants)}


def read_grants(provider):
    roles = ROLES | {role["name"]: tuple(role["permissions"]) for role in provider.of_kind("projects.IAMCustomRole")}
    places = {
        "projects.IAMMember": "projects/{project}/",
        "storage.BucketIAMMember": "projects/_/buckets/{bucket}/",
        "serviceaccount.IAMMember": "{serviceAccountId}/",
        "cloudtasks.QueueIamMember": "projects/{project}/locations/{location}/queues/{name}/",
    }
    return [
        Grant(
            account=member["member"].removeprefix("serviceAccount:"),
            role=member["role"],
            permissions=roles.get(member["role"], ()),
            prefixes=_prefixes(member["condition"])
            if "condition" in member and not _names(member)
            else (place.format(**member),),
            names=_names(member),
        )
        for kind, place in places.items()
        for member in provider.of_kind(kind)
    ]


def storage_uses(journal):
    # A listing is checked against the bucket, whatever its prefix.
    return {
        Use(
            call.account,
            call.permission,
            f"projects/_/buckets/{call.bucket}" + ("" if call.permission.endswith("list") else f"/objects/{call.key}"),
        )
        for call in journal
    }


def api_uses(journal):
    return {
        use
        for request in journal
        for use in _uses(request["token"], request["method"], request["path"], request["body"])
    }


def _uses(account, verb, path, body):
    if path.startswith("/compute/"):
        yield from _compute_uses(account, verb, path, body)
        return
    api, *_, collection, action = find_method(["tpu.v2", "cloudtasks.v2"], verb, path)[1]["id"].split(".")
    # cloud.google.com/tpu/docs/audit-logs: a queued resource takes a node's permissions.
    yield Use(account, f"{api}.{collection.replace('queuedResources', 'nodes')}.{action}", path.removeprefix("/v2/"))
    if action != "create":
        return
    if collection == "tasks":
        later = body["task"]["httpRequest"]
        other = later["oauthToken"]["serviceAccountEmail"]
        verb = {1: "POST", 5: "DELETE"}.get(later["httpMethod"], later["httpMethod"])
        yield Use(TASKS_AGENT, ACT_AS, f"projects/{path.split('/')[3]}/serviceAccounts/{other}")  # For its token.
        yield from _uses(other, verb, urlsplit(later["url"]).path, None)
    else:
        other = (body["tpu"]["nodeSpec"][0]["node"] if "tpu" in body else body)["serviceAccount"]["email"]
    yield Use(account, ACT_AS, f"projects/{path.split('/')[3]}/serviceAccounts/{other}")


def _compute_uses(account, verb, path, body):
    """As the documents of instances.insert ask for each field."""
    permission = find_method(["compute.v1"], verb, path)[1]["id"].replace("aggregatedList", "list")
    resource = path.removeprefix("/compute/v1/")
    if verb != "POST":
        yield Use(account, permission, resource)
        return
    instance = f"{resource}/{body['name']}"
    for verb in ("create", "setLabels", "setMetadata", "setServiceAccount"):
        yield Use(account, f"compute.instances.{verb}", instance)
    yield Use(account, "compute.disks.create", instance.replace("/instances/", "/disks/"))
    for interface in body["networkInterfaces"]:
        for verb in ("use", "useExternalIp")[: 1 + ("accessConfigs" in interface)]:
            yield Use(account, f"compute.subnetworks.{verb}", interface["subnetwork"])
    email = body["serviceAccounts"][0]["email"]
    yield Use(account, ACT_AS, f"projects/{resource.split('/')[1]}/serviceAccounts/{email}")


def _names(member):
    """From a condition that binds instances and disks alone: how each must be named."""
    expression = member.get("condition", {}).get("expression", "")
    return tuple(re.findall(r'extract\("/(instances|disks)/{name}"\)\.startsWith\("([^"]+)"\)', expression))


def _prefixes(condition):
    clauses = condition["expression"].split(" || ")
    return tuple(re.fullmatch(r'resource\.name\.startsWith\("([^"]+)"\)', clause)[1] for clause in clauses)
