"""The stack's package index. Its address is public within the project, so it can hold no password."""

import re

import pulumi
import pulumi_gcp as gcp

from tpuline.cloud.installer import SIGN_IN
from tpuline.job.documents.deployment import Deployment
from tpuline.job.errors import BadInput

PLAIN = re.compile(r"https://[\w.-]+(:\d+)?(/[\w.~%+/-]*)?", re.ASCII)
REGISTRY = re.compile(
    r"https://(?:\w+@)?(?P<location>[a-z0-9-]+)-python\.pkg\.dev/(?P<project>[\w-]+)/(?P<repository>[\w-]+)/simple/?"
)
NO_PASSWORD = (
    "Every step's spec and every node would show it. "
    "Name an index that asks for no password, or a repository of Artifact Registry, which takes the stack's accounts."
)


def index_address(given: str | None) -> str | None:
    """As machines take it. No refusal repeats it."""
    if given is None:
        return None
    if re.search("[@?#]", given):
        raise BadInput(f"tpuline:package_index: the address may hold no user, password or query. {NO_PASSWORD}")
    if not PLAIN.fullmatch(given):
        raise BadInput("tpuline:package_index: give an address such as https://HOST/simple.")
    if REGISTRY.fullmatch(given):
        return given.replace("//", SIGN_IN, 1)
    if ".pkg.dev" in given:
        raise BadInput("tpuline:package_index: write https://LOCATION-python.pkg.dev/PROJECT/REPOSITORY/simple.")
    return given


def let_install(
    name: str, deployment: Deployment, member: pulumi.Input[str], opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    """The grant that an account needs on the index, if that is in Artifact Registry."""
    if not (found := REGISTRY.fullmatch(deployment.package_index or "")):
        return []
    role = "roles/artifactregistry.reader"
    return [gcp.artifactregistry.RepositoryIamMember(name, **found.groupdict(), role=role, member=member, opts=opts)]
